#include "decide/meter.h"

#include "base/memory.h"
#include "decide/balance.h"
#include "decide/match.h"
#include "decide/recording.h"
#include "decide/subject.h"

void meter_attach(const struct decision *decision, struct match *match)
{
    const struct limit *limit = match->limit;
    struct text overage =
        limit->takes_overage && !match->rate.is_unlimited
            ? terms_overage(&decision->caller.terms, limit, &match->numbers, decision->now.wall_ms)
            : TEXT("");
    bool refuses = !overage.size || text_is(overage, OVERAGE_REFUSE);
    match->meter = NULL;
    if (refuses && !limit->is_metered)
        return;
    const struct limit *payer = refuses || text_is(overage, OVERAGE_ALLOW)
                                    ? NULL
                                    : policy_find_limit(decision->policy, overage);
    match->meter = arena_alloc(decision->arena, sizeof *match->meter);
    *match->meter = (struct meter){decision, .org = limit->scope <= SCOPE_ORG ? decision->caller.org
                                                                              : TEXT("")};
    /* A stored override may have been written under another policy. */
    if (payer && payer->pays_only_overage && !limit->is_shadow &&
        text_equal(payer->unit, limit->unit)) {
        match->meter->overage = OVERAGE_PREPAID;
        match->meter->payer_identity = payer->identity;
    } else if (text_is(overage, OVERAGE_ALLOW)) {
        match->meter->overage = OVERAGE_ALLOWED;
    }
}

static struct match *find_match(const struct decision *decision, const struct limit *limit)
{
    for (size_t i = 0; i < decision->match_count; i++)
        if (decision->matches[i].limit == limit)
            return &decision->matches[i];
    return NULL;
}

/* In the policy's order. */
static void add_payer(struct decision *decision, const struct limit *limit)
{
    struct match payer;
    payer.limit = limit;
    payer.hit = NULL;
    payer.cost = 0;
    match_find_numbers(decision, &payer);
    if (payer.rate.is_unlimited)
        return;
    matches_reserve(decision, decision->match_count + 1);
    meter_attach(decision, &payer);
    size_t place = decision->match_count++;
    for (; place && decision->matches[place - 1].limit > limit; place--)
        decision->matches[place] = decision->matches[place - 1];
    decision->matches[place] = payer;
}

static void move_unlimited(struct decision *decision)
{
    struct match *matches = decision->matches;
    for (size_t i = decision->match_count; i-- > 0;) {
        if (!matches[i].rate.is_unlimited)
            continue;
        struct match unlimited = matches[i];
        memmove(&matches[i], &matches[i + 1], (--decision->match_count - i) * sizeof *matches);
        matches[decision->match_count] = unlimited;
        decision->unlimited_count++;
    }
}

static const struct limit *payer_of(const struct decision *decision, const struct match *match)
{
    return match->meter && match->meter->payer_identity
               ? policy_find_identity(decision->policy, match->meter->payer_identity)
               : NULL;
}

void meters_find(struct decision *decision)
{
    bool has_payers = false;
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        meter_attach(decision, match);
        decision->has_meters |= match->meter != NULL;
        has_payers |= match->meter && match->meter->payer_identity;
    }
    if (!decision->has_meters)
        return;
    for (size_t i = 0; has_payers && i < decision->match_count; i++) {
        const struct limit *payer = payer_of(decision, &decision->matches[i]);
        if (payer && !find_match(decision, payer))
            add_payer(decision, payer);
    }
    move_unlimited(decision);
    for (size_t i = 0; has_payers && i < decision->match_count; i++) {
        struct meter *meter = decision->matches[i].meter;
        const struct limit *payer = payer_of(decision, &decision->matches[i]);
        if (payer && !(meter->payer = find_match(decision, payer)))
            meter->overage = OVERAGE_ALLOWED; /* the caller is exempt from paying */
    }
}

static struct cell *add_companion(const struct cell *counter, enum companion which,
                                  struct cell *cell)
{
    *cell = (struct cell){counter_key_companion(&counter->key, which), .label = counter->label};
    return cell;
}

size_t meter_make_notice(struct match *match, const struct cell *counter, struct cell *cell)
{
    bool has_one = match->limit->thresholds.count && match->limit->algorithm == &fixed_window;
    if (has_one)
        match->meter->notice = add_companion(counter, COMPANION_NOTICE, cell);
    return has_one;
}

size_t meter_make_cells(struct match *match, const struct cell *counter, struct cell *cells,
                        bool keeps_no_history)
{
    const struct limit *limit = match->limit;
    struct meter *meter = match->meter;
    size_t count = 0;
    if (limit->is_recorded && !keeps_no_history)
        meter->totals = recording_make_cell(&cells[count++], counter, &match->rate);
    if (match->rate.is_unlimited)
        return count;
    count += meter_make_notice(match, counter, &cells[count]);
    if (limit->ban_lengths_ms.count)
        meter->ban = add_companion(counter, COMPANION_BAN, &cells[count++]);
    return count;
}

struct text meter_subject(const struct match *match)
{
    struct meter *meter = match->meter;
    if (!meter->subject.size)
        meter->subject = subject_of_match(meter->decision, match);
    return meter->subject;
}

Event *meter_new_event(const struct posting *posting, const struct match *match, const char *type)
{
    Event *event = message_new(posting->arena, &DESCRIPTOR_OF(event));
    struct subject subject = subject_read(posting->arena, meter_subject(match));
    event->at_ms = posting->now.wall_ms;
    event->type = to_wire(text_of(type));
    event->limit = to_wire(match->limit->name);
    event->holder = to_wire(subject_value(&subject, "holder"));
    event->org = to_wire(text_or(subject_value(&subject, "org"), match->meter->org));
    for (size_t i = 0; i < subject.count; i++)
        PAIR_ADD(posting->arena, event, per, DESCRIPTOR_OF(event__per_entry),
                 subject.values[i].name, subject.values[i].value);
    return event;
}

static void add_entry(const struct posting *posting, const struct cell *about, ArchiveEntry entry)
{
    entry.base.descriptor = &DESCRIPTOR_OF(archive_entry);
    if (!posting->keeps_no_history)
        transaction_add_event(posting->transaction, posting->arena, about,
                              message_bytes(posting->arena, &entry));
}

void posting_add_event(const struct posting *posting, const struct cell *about, Event *event)
{
    add_entry(posting, about, (ArchiveEntry){.event = event});
}

void posting_add_row(const struct posting *posting, const struct cell *about, LedgerRow *row)
{
    row->base.descriptor = &DESCRIPTOR_OF(ledger_row);
    row->key = to_wire((struct text){(const char *)&about->key, sizeof about->key});
    add_entry(posting, about, (ArchiveEntry){.row = row});
}

/* The notice has its window's start, and the highest percentage that has been told. It outlives a
 * reset, so nothing is told twice. */
static void tell_percentages(const struct posting *posting, const struct match *match)
{
    const struct amounts *percents = &match->limit->thresholds;
    const struct budget *budget = &match->budget;
    struct cell *notice = match->meter->notice;
    struct text rest = notice->state.bytes;
    uint64_t start_ms, told;
    if (!take_varint64(&rest, &start_ms) || !take_varint64(&rest, &told) ||
        start_ms != budget->window.start_ms)
        told = 0;
    for (const uint64_t *percent = percents->items; percent < percents->items + percents->count;
         percent++) {
        if (*percent <= told || budget->used * 100 < *percent * match->rate.count)
            continue;
        char *start = arena_alloc(posting->arena, 2UL * MAX_VARINT_BYTES);
        char *end = put_varint(put_varint(start, budget->window.start_ms), *percent);
        /* An anchor may yet move the window's end. */
        notice->edit =
            (struct edit){true,
                          0,
                          {start, (size_t)(end - start)},
                          posting->now.steady_ms + budget->reset_ms + match->rate.period_ms};
        Event *event = meter_new_event(posting, match, "quota.reached");
        SET_OPTIONAL(event, percent, (uint32_t)*percent);
        SET_OPTIONAL(event, used, budget->used);
        SET_OPTIONAL(event, included, match->rate.count);
        SET_OPTIONAL(event, until_ms, budget->window.end_ms);
        posting_add_event(posting, notice, event);
    }
}

void meter_finish(const struct posting *posting, struct match *match)
{
    if (match->limit->algorithm == &prepaid)
        balance_finish(posting, match);
    /* In doubt, or on a shared budget, the count is not the customer's own. The next call tells. */
    else if (match->meter->notice && match->is_open && match->rate.count && !match->sharing &&
             !match->inherits && !match->limit->is_shadow && posting_may_notify(posting))
        tell_percentages(posting, match);
}
