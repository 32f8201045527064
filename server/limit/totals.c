/* Stored: the subject with its size, and for each total the varints that totals_write() lists. */
#include "limit/totals.h"

#include "base/memory.h"

#include <assert.h>

#define VARINTS_PER_TOTAL 10UL
#define HAS_ENDED 1U
#define IS_UNLIMITED 2U
#define FLAG_BITS 2

static bool take_total(struct text *rest, struct total *total)
{
    uint64_t length_ms, flags;
    *total = (struct total){0};
    if (!take_varint64(rest, &total->window.start_ms) || !take_varint64(rest, &length_ms) ||
        !take_varint64(rest, &total->opened_ms) || !take_varint64(rest, &flags) ||
        !take_signed(rest, &total->used) || !take_signed(rest, &total->prepaid) ||
        !take_signed(rest, &total->beyond) || !take_varint64(rest, &total->unrecorded) ||
        !take_signed(rest, &total->open_receipts) || !take_varint64(rest, &total->open_until_ms))
        return false;
    total->window.end_ms = total->window.start_ms + length_ms;
    total->included = flags >> FLAG_BITS;
    total->has_ended = flags & HAS_ENDED;
    total->is_unlimited = flags & IS_UNLIMITED;
    return true;
}

static struct totals read_with_room(struct arena *arena, struct state state, size_t spare_count)
{
    const size_t least_total_bytes = VARINTS_PER_TOTAL + 8; /* two of them are times */
    struct totals totals = {0};
    struct text rest = state.bytes;
    take_sized(&rest, &totals.subject);
    size_t most = rest.size / least_total_bytes;
    totals.items = arena_alloc(arena, (most + spare_count) * sizeof *totals.items);
    while (rest.size && totals.count < most && take_total(&rest, &totals.items[totals.count]))
        totals.count++;
    return totals;
}

struct totals totals_read(struct arena *arena, struct state state)
{
    return read_with_room(arena, state, 1);
}

struct edit totals_write(struct arena *arena, const struct totals *totals)
{
    if (!totals->count)
        return (struct edit){.is_made = true};
    char *start = arena_alloc(
        arena, totals->subject.size + (1 + totals->count * VARINTS_PER_TOTAL) * MAX_VARINT_BYTES);
    char *out = put_sized(start, totals->subject);
    for (const struct total *total = totals->items; total < totals->items + totals->count;
         total++) {
        out = put_varint(out, total->window.start_ms);
        out = put_varint(out, total->window.end_ms - total->window.start_ms);
        out = put_varint(out, total->opened_ms);
        out = put_varint(out, total->included << FLAG_BITS | (total->has_ended ? HAS_ENDED : 0) |
                                  (total->is_unlimited ? IS_UNLIMITED : 0));
        out = put_signed(out, total->used);
        out = put_signed(out, total->prepaid);
        out = put_signed(out, total->beyond);
        out = put_varint(out, total->unrecorded);
        out = put_signed(out, total->open_receipts);
        out = put_varint(out, total->open_receipts ? total->open_until_ms : 0);
    }
    return (struct edit){true, 0, {start, (size_t)(out - start)}, LAST_EXPIRY_MS};
}

/* Its `opened_ms` is later than that of any before it. */
static struct total *add(struct totals *totals, struct span window, uint64_t opened_ms)
{
    for (size_t i = 0; i < totals->count; i++)
        if (totals->items[i].window.start_ms == window.start_ms)
            opened_ms = MAX(opened_ms, totals->items[i].opened_ms + 1);
    size_t place = totals->count++;
    for (; place && totals->items[place - 1].window.start_ms > window.start_ms; place--)
        totals->items[place] = totals->items[place - 1];
    totals->items[place] = (struct total){window, opened_ms, .is_new = true};
    return &totals->items[place];
}

struct total *totals_running(struct totals *totals, const struct rate *rate, uint64_t wall_ms,
                             bool keeps_window)
{
    struct total *last = totals->count ? &totals->items[totals->count - 1] : NULL;
    struct span window = calendar_window(rate, wall_ms);
    /* If the clock has stepped back, that may be an earlier one, or none. */
    struct total *running = totals_at(totals, wall_ms);
    if (running && (running != last || keeps_window))
        return running;
    if (running && !calendar_restarts(rate, running->window.start_ms, wall_ms)) {
        running->window.end_ms = window.end_ms;
        return running;
    }
    if (running)
        running->window.end_ms = MAX(window.start_ms, running->window.start_ms + 1);
    if (last && last->window.end_ms <= wall_ms)
        window.start_ms = MAX(window.start_ms, last->window.end_ms);
    return add(totals, window, wall_ms);
}

struct total *totals_at(const struct totals *totals, uint64_t wall_ms)
{
    for (size_t i = totals->count; i-- > 0;) {
        struct total *total = &totals->items[i];
        if (!total->has_ended && total->window.start_ms <= wall_ms &&
            wall_ms < total->window.end_ms)
            return total;
    }
    return NULL;
}

static struct total *find_unended(const struct totals *totals, uint64_t start_ms)
{
    for (struct total *total = totals->items; total < totals->items + totals->count; total++)
        if (!total->has_ended && total->window.start_ms == start_ms)
            return total;
    return NULL;
}

const struct total *totals_find(const struct totals *totals, uint64_t start_ms, uint64_t opened_ms)
{
    for (const struct total *total = totals->items; total < totals->items + totals->count; total++)
        if (total->window.start_ms == start_ms && total->opened_ms == opened_ms)
            return total;
    return find_unended(totals, start_ms);
}

static const struct total *find_same(const struct totals *totals, const struct total *wanted)
{
    return totals_find(totals, wanted->window.start_ms, wanted->opened_ms);
}

/* For charges from a server that may not know that a new anchor has cut their window short. */
static struct total *add_late(struct totals *totals, struct span window, uint64_t opened_ms)
{
    for (const struct total *total = totals->items; total < totals->items + totals->count; total++)
        if (total->window.start_ms >= window.start_ms)
            window.end_ms =
                MIN(window.end_ms, total->window.start_ms > window.start_ms ? total->window.start_ms
                                                                            : total->window.end_ms);
    return add(totals, window, opened_ms);
}

static void add_amounts(struct total *sum, const struct total *more, int sign)
{
    amount_add(&sum->used, more->used, sign);
    amount_add(&sum->prepaid, more->prepaid, sign);
    amount_add(&sum->beyond, more->beyond, sign);
    amount_add(&sum->open_receipts, more->open_receipts, sign);
}

void totals_restore(struct totals *totals, const struct total *lost)
{
    struct total *total = find_unended(totals, lost->window.start_ms);
    if (!total) {
        total = add_late(totals, lost->window, lost->opened_ms);
        total->included = lost->included;
        total->is_unlimited = lost->is_unlimited;
        total->unrecorded = lost->unrecorded;
    }
    add_amounts(total, lost, 1);
    total->open_until_ms = MAX(total->open_until_ms, lost->open_until_ms);
    /* The anchor that ended the one before it may have been lost too. */
    for (struct total *earlier = totals->items; earlier < total; earlier++)
        if (!earlier->has_ended && earlier->window.start_ms < total->window.start_ms)
            earlier->window.end_ms = MIN(earlier->window.end_ms, total->window.start_ms);
}

/* One of `old` and `fresh` may be NULL. */
static void merge_total(struct totals *totals, const struct total *old, const struct total *fresh,
                        uint64_t wall_ms)
{
    const struct total none = {0}, *known = fresh ? fresh : old;
    assert(known);
    bool is_first = !old;
    old = old ? old : &none;
    fresh = fresh ? fresh : &none;
    if (!is_first && fresh->used == old->used && fresh->prepaid == old->prepaid &&
        fresh->beyond == old->beyond && fresh->open_receipts == old->open_receipts &&
        fresh->open_until_ms <= old->open_until_ms)
        return;
    struct total *total = find_unended(totals, known->window.start_ms);
    /* If its own has ended, a late charge gets a further one for the same window. */
    if (!total)
        total = add_late(totals, known->window, is_first ? known->opened_ms : wall_ms);
    add_amounts(total, fresh, 1);
    add_amounts(total, old, -1);
    total->open_until_ms = MAX(total->open_until_ms, known->open_until_ms);
    if (total->is_new || fresh->used > old->used) {
        total->included = known->included;
        total->is_unlimited = known->is_unlimited;
    }
    if (!is_first && fresh->window.end_ms && fresh->window.end_ms != old->window.end_ms)
        total->window.end_ms = fresh->window.end_ms;
}

/* Totals are no budget, so nothing in them is weighted. */
static void totals_merge(struct budget *budget, struct state before, struct state after,
                         unsigned weight)
{
    (void)weight;
    struct totals olds = totals_read(budget->arena, before),
                  news = totals_read(budget->arena, after);
    struct totals totals = read_with_room(budget->arena, budget->state, olds.count + news.count);
    totals.subject = text_or(totals.subject, text_or(news.subject, olds.subject));
    for (const struct total *new = news.items; new < news.items + news.count; new ++)
        merge_total(&totals, find_same(&olds, new), new, budget->now.wall_ms);
    /* One that had ended has only been archived. */
    for (const struct total *old = olds.items; old < olds.items + olds.count; old++)
        if (!old->has_ended && !find_same(&news, old))
            merge_total(&totals, old, NULL, budget->now.wall_ms);
    *budget->edit = totals_write(budget->arena, &totals);
}

bool totals_trim(struct arena *arena, struct state before, struct edit *edit)
{
    struct totals olds = totals_read(arena, before);
    struct totals totals = totals_read(arena, (struct state){.bytes = edit->tail});
    bool has_trimmed = false;
    size_t kept = 0;
    for (size_t i = 0; i < totals.count; i++) {
        struct total total = totals.items[i];
        const struct total *old = find_unended(&olds, total.window.start_ms);
        bool is_short =
            !total.has_ended && total.used < total.prepaid && total.used < (old ? old->used : 0);
        has_trimmed |= is_short;
        total.used = is_short ? total.prepaid : total.used;
        if (!is_short || old || total.used || total.open_receipts > 0)
            totals.items[kept++] = total;
    }
    totals.count = kept;
    if (has_trimmed)
        *edit = totals_write(arena, &totals);
    return has_trimmed;
}

static void totals_open(struct budget *budget)
{
    (void)budget;
}

const struct algorithm recorded_totals = {"totals", .open = totals_open, .merge = totals_merge};
