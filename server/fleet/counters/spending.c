#include "fleet/counters/spending.h"

#include "base/memory.h"
#include "limit/totals.h"

static struct budget open_balance(struct arena *arena, struct state cell, struct edit *edit)
{
    struct budget budget = {.state = cell, .arena = arena, .edit = edit};
    prepaid.open(&budget);
    return budget;
}

struct spending spending_of(struct arena *arena, enum counter_class class, struct state cell)
{
    struct spending spending = {0};
    if (class != COUNTER_TOTALS) {
        *ARENA_PUSH(arena, spending.items, spending.count) =
            (struct spent){.amounts = {(int64_t)open_balance(arena, cell, NULL).used}};
        return spending;
    }
    struct totals totals = totals_read(arena, cell);
    for (const struct total *total = totals.items; total < totals.items + totals.count; total++)
        *ARENA_PUSH(arena, spending.items, spending.count) =
            (struct spent){total->window.start_ms,
                           total->opened_ms,
                           {total->used, total->prepaid, total->beyond, total->open_receipts}};
    return spending;
}

static struct spent *find(struct spending spending, const struct spent *wanted, bool by_window)
{
    for (size_t i = 0; i < spending.count; i++)
        if (spending.items[i].start_ms == wanted->start_ms &&
            (by_window || spending.items[i].opened_ms == wanted->opened_ms))
            return &spending.items[i];
    return NULL;
}

struct spent *spending_find(struct spending spending, const struct spent *wanted)
{
    return find(spending, wanted, false);
}

static void add_amounts(struct spent *sum, const struct spent *more, int sign)
{
    for (size_t i = 0; i < SPENT_AMOUNTS; i++)
        amount_add(&sum->amounts[i], more->amounts[i], sign);
}

void spending_add(struct arena *arena, struct spending *sum, struct spending more, int sign)
{
    for (size_t i = 0; i < more.count; i++) {
        struct spent *own = spending_find(*sum, &more.items[i]);
        if (!own) {
            own = ARENA_PUSH(arena, sum->items, sum->count);
            *own = (struct spent){more.items[i].start_ms, .opened_ms = more.items[i].opened_ms};
        }
        add_amounts(own, &more.items[i], sign);
    }
}

void spending_keep(struct spending *spending, struct spending others, bool by_window)
{
    size_t count = 0;
    for (size_t i = 0; i < spending->count; i++)
        if (find(others, &spending->items[i], by_window))
            spending->items[count++] = spending->items[i];
    spending->count = count;
}

void spending_write(struct buffer *out, struct spending spending)
{
    buffer_add_varint(out, spending.count);
    for (size_t i = 0; i < spending.count; i++) {
        const struct spent *spent = &spending.items[i];
        char *end = buffer_room(out, (2UL + SPENT_AMOUNTS) * MAX_VARINT_BYTES);
        end = put_varint(put_varint(end, spent->start_ms), spent->opened_ms);
        for (size_t j = 0; j < SPENT_AMOUNTS; j++)
            end = put_signed(end, spent->amounts[j]);
        buffer_end_at(out, end);
    }
}

bool spending_take(struct arena *arena, struct text *rest, struct spending *spending)
{
    uint64_t count;
    bool is_read = take_varint64(rest, &count);
    *spending = (struct spending){0};
    while (is_read && spending->count < count) {
        struct spent *spent = ARENA_PUSH(arena, spending->items, spending->count);
        is_read = take_varint64(rest, &spent->start_ms) && take_varint64(rest, &spent->opened_ms);
        for (size_t i = 0; is_read && i < SPENT_AMOUNTS; i++)
            is_read = take_signed(rest, &spent->amounts[i]);
    }
    return is_read;
}

static struct state restore_balance(struct arena *arena, struct state cell,
                                    const struct lost_spending *lost)
{
    struct edit edit = {0};
    struct budget budget = open_balance(arena, cell, &edit);
    struct credit credit = open_balance(arena, lost->source, NULL).balance.credit;
    if (credit.grant_count > budget.balance.credit.grant_count)
        budget.balance.credit = credit;
    prepaid_save(&budget);
    int64_t amount = lost->amounts.count ? lost->amounts.items->amounts[SPENT_USED] : 0;
    if (amount > 0)
        prepaid.charge(&budget, (uint64_t)amount);
    else if (amount < 0)
        prepaid.refund(&budget, -(uint64_t)amount, 0);
    return (struct state){edit.tail, edit.expires_ms};
}

/* The part of one of the source's totals that was lost. That total may have taken in what was
 * charged to others of its window, but never more than it has. */
static struct total lost_part(const struct lost_spending *lost, const struct totals *source,
                              const struct total *total)
{
    struct spent sum = {0};
    for (size_t i = 0; i < lost->amounts.count; i++) {
        const struct spent *spent = &lost->amounts.items[i];
        if (totals_find(source, spent->start_ms, spent->opened_ms) == total)
            add_amounts(&sum, spent, 1);
    }
    struct total part = *total;
    part.used = MIN(sum.amounts[SPENT_USED], total->used);
    part.prepaid = MIN(sum.amounts[SPENT_PREPAID], total->prepaid);
    part.beyond = MIN(sum.amounts[SPENT_BEYOND], total->beyond);
    part.open_receipts = MIN(sum.amounts[SPENT_RECEIPTS], total->open_receipts);
    return part;
}

static struct state restore_total(struct arena *arena, struct state cell,
                                  struct lost_spending *lost, const struct totals *source,
                                  const struct total *total, uint64_t wall_ms)
{
    struct total part = lost_part(lost, source, total);
    struct totals totals = totals_read(arena, cell);
    const struct total *present = totals_find(&totals, part.window.start_ms, part.opened_ms);
    bool is_same = present && present->opened_ms == part.opened_ms;
    bool is_counted =
        is_same || spending_find(lost->counted, &(struct spent){part.window.start_ms,
                                                                .opened_ms = part.opened_ms});
    bool is_open = present && !present->has_ended;
    /* One that has ended has sent its numbers to the archive, which takes those of one name once.
     */
    if (part.has_ended ? !is_same || !is_open : !is_open && part.window.end_ms < lost->since_ms) {
        lost->is_partial |= part.used && (is_counted || !part.has_ended);
        return cell;
    }
    if (!is_open && !part.used && part.open_receipts <= 0)
        return cell;
    /* Under its own name, the archive can tell if it has it already. */
    if (is_counted) {
        part.opened_ms = MAX(wall_ms, part.opened_ms + 1);
        part.unrecorded = 0;
    }
    totals.subject = text_or(totals.subject, source->subject);
    totals_restore(&totals, &part);
    struct edit edit = totals_write(arena, &totals);
    return (struct state){edit.tail, edit.expires_ms};
}

struct state spending_restore(struct arena *arena, enum counter_class class, struct state cell,
                              struct lost_spending *lost, uint64_t wall_ms)
{
    if (class != COUNTER_TOTALS)
        return restore_balance(arena, cell, lost);
    struct totals source = totals_read(arena, lost->source);
    /* The latest first, so that each one that is added ends where the next begins. */
    for (size_t i = source.count; i-- > 0;)
        cell = restore_total(arena, cell, lost, &source, &source.items[i], wall_ms);
    return cell;
}
