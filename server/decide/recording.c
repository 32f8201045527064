#include "decide/recording.h"

#include "base/memory.h"

struct cell *recording_make_cell(struct cell *cell, const struct cell *counter,
                                 const struct rate *rate)
{
    counter_key_make_companion(
        &cell_init(cell, &counter->key, COUNTER_TOTALS, &recorded_totals, rate)->key,
        COMPANION_TOTALS);
    cell->label.owner = label_traits(&counter->label)->has_owner
                            ? counter->label.owner
                            : recording_label(&counter->key).owner;
    return cell;
}

static void announce(const struct posting *posting, const struct cell *cell,
                     const struct totals *totals, const struct total *total)
{
    posting_add_row(posting, cell,
                    &(LedgerRow){.subject = to_wire(totals->subject),
                                 .from_ms = total->window.start_ms,
                                 .opened_ms = total->opened_ms});
}

static void save(const struct posting *posting, const struct match *match, struct totals *totals)
{
    struct cell *cell = match->meter->totals;
    if (!totals->subject.size)
        totals->subject = meter_subject(match);
    cell->edit = totals_write(posting->arena, totals);
    /* In doubt, it is announced when the true cell gets it. */
    for (size_t i = 0; i < totals->count && !posting->transaction->doubt.cause; i++)
        if (totals->items[i].is_new)
            announce(posting, cell, totals, &totals->items[i]);
}

void recording_announce(const struct posting *posting, const struct cell *cell)
{
    struct totals olds = totals_read(posting->arena, cell->state);
    struct totals news = totals_read(posting->arena, (struct state){.bytes = cell->edit.tail});
    for (const struct total *total = news.items; total < news.items + news.count; total++) {
        bool is_new = true;
        for (const struct total *old = olds.items; old < olds.items + olds.count; old++)
            is_new &= old->window.start_ms != total->window.start_ms ||
                      old->opened_ms != total->opened_ms;
        if (is_new)
            announce(posting, cell, &news, total);
    }
}

/* For a cost that its counter has been charged. In doubt the count is not the true one, so all that
 * no balance paid may be beyond; a report shows no more than the total exceeds its quota by. */
static uint64_t part_beyond(const struct posting *posting, const struct match *match, uint64_t cost)
{
    if (match->meter->overage == OVERAGE_REFUSED || match->rate.is_unlimited)
        return 0;
    if (posting->transaction->doubt.cause)
        return cost;
    if (match->meter->overage == OVERAGE_PREPAID)
        return 0;
    return MIN(cost, match->budget.used - MIN(match->budget.used, match->rate.count));
}

static void add_use(const struct posting *posting, struct total *total, const struct match *match,
                    uint64_t cost, uint64_t paid)
{
    total->used = MIN(total->used + (int64_t)cost, (int64_t)MAX_USED);
    total->prepaid = MIN(total->prepaid + (int64_t)paid, (int64_t)MAX_USED);
    total->beyond =
        MIN(total->beyond + (int64_t)part_beyond(posting, match, cost - paid), (int64_t)MAX_USED);
    total->included = match->rate.count;
    total->is_unlimited = match->rate.is_unlimited;
}

/* Of what no balance paid, as far as there is any; in doubt, only the true total can tell that.
 * What was beyond the quota goes first. */
static void take_back(const struct posting *posting, struct total *total, uint64_t amount)
{
    int64_t most = posting->transaction->doubt.cause ? total->used + (int64_t)MAX_USED
                                                     : total->used - total->prepaid;
    int64_t taken = MIN((int64_t)amount, MAX(most, 0));
    total->used -= taken;
    total->beyond -= MIN(taken, MAX(total->beyond, 0));
}

/* Receipts that have lapsed count no more. */
static void hold(struct total *total, uint64_t wall_ms, uint64_t length_ms)
{
    total->open_receipts = total->open_until_ms > wall_ms ? total->open_receipts + 1 : 1;
    total->open_until_ms = MAX(total->open_until_ms, wall_ms + length_ms);
}

void recording_charge(const struct posting *posting, struct match *match, uint64_t receipt_ms)
{
    struct meter *meter = match->meter;
    if (!match->cost && !receipt_ms)
        return;
    struct totals totals = totals_read(posting->arena, meter->totals->state);
    struct total *total = totals_running(&totals, &match->rate, posting->now.wall_ms, false);
    add_use(posting, total, match, match->cost, meter->paid);
    if (total->is_new && !match->rate.is_unlimited && !match->sharing && !match->inherits &&
        !posting->transaction->doubt.cause)
        total->unrecorded = match->budget.used - MIN(match->budget.used, match->cost - meter->paid);
    if (receipt_ms)
        hold(total, posting->now.wall_ms, receipt_ms);
    meter->recorded_from_ms = total->window.start_ms;
    save(posting, match, &totals);
}

void recording_refund(const struct posting *posting, const struct match *match,
                      uint64_t charged_at_ms)
{
    uint64_t wall_ms = posting->now.wall_ms;
    struct totals totals = totals_read(posting->arena, match->meter->totals->state);
    uint64_t at_ms = charged_at_ms ? MIN(charged_at_ms, wall_ms) : wall_ms;
    bool is_in_doubt = posting->transaction->doubt.cause;
    struct total *total = totals_at(&totals, at_ms);
    /* The true cell may have one. */
    if (!total && is_in_doubt) {
        add_use(posting, totals_running(&totals, &match->rate, wall_ms, false), match, 0, 0);
        total = totals_at(&totals, at_ms);
    }
    if (!total || total_is_over(total, wall_ms) || !match->cost ||
        (total->used <= total->prepaid && !is_in_doubt))
        return;
    take_back(posting, total, match->cost);
    save(posting, match, &totals);
}

static void settle_more(const struct posting *posting, const struct match *match,
                        struct totals *totals, struct recorded_parts *parts, uint64_t more)
{
    struct total *total = totals_running(totals, &match->rate, posting->now.wall_ms, true);
    if (parts->items[parts->count - 1].from_ms != total->window.start_ms) {
        *ARENA_PUSH(posting->arena, parts->items, parts->count) =
            (struct recorded_part){.from_ms = total->window.start_ms};
        hold(total, posting->now.wall_ms, 1);
    }
    struct recorded_part *part = &parts->items[parts->count - 1];
    uint64_t paid = MIN(more, match->meter->paid);
    part->used += more;
    part->prepaid += paid;
    /* The receipt's N may be out of date. */
    struct total before = *total;
    add_use(posting, total, match, more, paid);
    if (!total->is_new) {
        total->included = before.included;
        total->is_unlimited = before.is_unlimited;
    }
}

/* The latest charges go back first. */
static void settle_less(const struct posting *posting, const struct totals *totals,
                        struct recorded_parts *parts, uint64_t less, uint64_t repaid)
{
    uint64_t rest = less - repaid;
    for (size_t i = parts->count; i-- > 0;) {
        struct recorded_part *part = &parts->items[i];
        uint64_t own_repaid = MIN(repaid, part->prepaid),
                 own_rest = MIN(rest, part->used - part->prepaid);
        repaid -= own_repaid;
        rest -= own_rest;
        part->used -= own_repaid + own_rest;
        part->prepaid -= own_repaid;
        struct total *total = totals_at(totals, part->from_ms);
        if (!total)
            continue;
        take_back(posting, total, own_rest); /* a Refund may have taken it already */
        total->used -= (int64_t)own_repaid;
        total->prepaid -= (int64_t)own_repaid;
    }
}

uint64_t recorded_sum(const struct recorded_parts *parts)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < parts->count; i++)
        sum += parts->items[i].used;
    return sum;
}

void recording_settle(const struct posting *posting, const struct match *match,
                      struct recorded_parts *parts, struct recorded_change change)
{
    struct totals totals = totals_read(posting->arena, match->meter->totals->state);
    uint64_t recorded = recorded_sum(parts);
    if (change.total > recorded)
        settle_more(posting, match, &totals, parts, change.total - recorded);
    else if (!change.renew_ms)
        settle_less(posting, &totals, parts, recorded - change.total,
                    MIN(change.repaid, recorded - change.total));
    for (size_t i = 0; i < parts->count; i++) {
        struct total *total = totals_at(&totals, parts->items[i].from_ms);
        if (total && change.renew_ms)
            total->open_until_ms =
                MAX(total->open_until_ms, posting->now.wall_ms + change.renew_ms);
        else if (total && total->open_receipts > 0)
            total->open_receipts--;
    }
    if (totals.count)
        save(posting, match, &totals);
}
