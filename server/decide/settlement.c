#include "decide/settlement.h"

#include "base/memory.h"
#include "decide/apply.h"
#include "decide/balance.h"
#include "decide/cells.h"
#include "decide/deferral.h"

static const char *check(struct arena *arena, const Settlement *request)
{
    if (request->release && (request->keep_open || request->n_cost))
        return "release: it goes with no cost or keep_open";
    return costs_check(arena, request->cost, request->n_cost);
}

static const uint64_t *total_of(const Settlement *request, struct text unit)
{
    return costs_find(request->cost, request->n_cost, unit);
}

/* The request's total in the match's unit, or if it names none, `usual`. */
static uint64_t total_for(const struct settlement *settlement, const struct match *match,
                          uint64_t usual)
{
    const uint64_t *total = total_of(settlement->request, match->limit->unit);
    /* Another Settle may have charged the rest before it lapsed. */
    return total ? MIN(*total, settlement->has_lapsed ? usual : MAX_USED) : usual;
}

/* Of a balance that the Consume met only through an overage. */
static bool is_payer(const struct match *match)
{
    return match->limit->algorithm == &prepaid && match->meter && match->meter->overage;
}

static void open_match(const struct posting *posting, const struct settlement *settlement,
                       struct match *match, const struct receipt_entry *entry)
{
    match->is_open = false;
    match->budget = (struct budget){0};
    match->cost = total_for(settlement, match, entry->charged);
    match->cost = is_payer(match) ? 0 : match->cost - MIN(match->cost, entry->charged);
    if (!match->cell_count)
        return;
    /* The caller's plan may have changed since, and that is not to be undone. */
    match->rate = *match->cell->rate;
    if (match->limit->algorithm->last_rate)
        match->limit->algorithm->last_rate(match->cell->state, &match->rate);
    match_open(posting, match);
    match->budget.slot_id = receipt_slot_id(&settlement->key);
}

/* How far its total has fallen. */
static uint64_t excess_of(const struct settlement *settlement, const struct match *match,
                          const struct receipt_entry *entry)
{
    return settlement->request->keep_open
               ? 0
               : entry->charged - MIN(entry->charged, total_for(settlement, match, entry->charged));
}

static uint64_t repaid_of(const struct settlement *settlement, const struct match *match,
                          const struct receipt_entry *entry)
{
    return entry->meter ? MIN(entry->meter->paid, excess_of(settlement, match, entry)) : 0;
}

/* A balance gets back the most that any of its windows gives back to it. */
static uint64_t refund_of(const struct settlement *settlement, size_t place,
                          struct receipt_entry *const *entries)
{
    const struct match *match = &settlement->matches[place];
    if (!is_payer(match))
        return excess_of(settlement, match, entries[place]) -
               repaid_of(settlement, match, entries[place]);
    uint64_t most = 0;
    for (size_t i = 0; i < settlement->match_count; i++) {
        const struct match *window = &settlement->matches[i];
        if (entries[i] && window->meter && window->meter->payer == match)
            most = MAX(most, repaid_of(settlement, window, entries[i]));
    }
    return MIN(most, entries[place]->charged);
}

static void settle_cost(const struct posting *posting, const struct settlement *settlement,
                        struct match *match, uint64_t refund)
{
    struct budget *budget = &match->budget;
    uint64_t before = budget->used + budget->set_aside, wall_ms = posting->now.wall_ms;
    uint64_t cost = match->cost - (match->meter ? match->meter->paid : 0);
    if (cost)
        match->limit->algorithm->charge(budget, amount_times(cost, posting_factor(posting)));
    else if (refund)
        match_refund(posting->transaction, match, amount_times(refund, posting_factor(posting)),
                     wall_ms - MIN(wall_ms, settlement->known.charged_at_ms));
    match->cell->charged = (int64_t)(budget->used + budget->set_aside - before);
    if (match->meter && match->meter->subject.size)
        meter_finish(posting, match);
}

static void settle_match(const struct posting *posting, const struct settlement *settlement,
                         size_t place, struct receipt_entry *const *entries)
{
    struct match *match = &settlement->matches[place];
    struct receipt_entry *entry = entries[place];
    bool keeps_open = settlement->request->keep_open;
    if (match->limit->algorithm == &concurrency) {
        if (keeps_open)
            concurrency_renew(&match->budget);
        else
            concurrency.refund(&match->budget, 1, 0);
        return;
    }
    match->spent =
        (int64_t)match->cost - (int64_t)(is_payer(match) ? refund_of(settlement, place, entries)
                                                         : excess_of(settlement, match, entry));
    if (match->is_open)
        settle_cost(posting, settlement, match, refund_of(settlement, place, entries));
    if (!match->meter || !match->meter->totals)
        return;
    struct recorded_parts *parts = &entry->meter->parts;
    recording_settle(posting, match, parts,
                     (struct recorded_change){total_for(settlement, match, recorded_sum(parts)),
                                              repaid_of(settlement, match, entry),
                                              keeps_open ? settlement->known.lifetime_ms : 0});
}

/* Since it was seen, the receipt may have lost entries, but gained none. */
static void settle_entries(struct settlement *settlement, struct receipt *receipt,
                           struct instant now)
{
    struct posting posting = {&settlement->transaction, settlement->arena, now,
                              settlement->decider->keeps_no_history};
    struct match *matches = settlement->matches;
    size_t count = settlement->match_count;
    struct receipt_entry **entries = ARENA_NEW(settlement->arena, struct receipt_entry *, count);
    for (size_t place = 0, next = 0; place < count; place++) {
        size_t i = next;
        while (i < receipt->count && receipt->entries[i].identity != matches[place].limit->identity)
            i++;
        if (i < receipt->count)
            open_match(&posting, settlement, &matches[place],
                       entries[place] = &receipt->entries[next = i]);
    }
    overages_split(posting.transaction, matches, count);
    for (size_t i = 0; i < count; i++)
        if (entries[i])
            settle_match(&posting, settlement, i, entries);
    for (size_t i = 0; i < count; i++) {
        if (!entries[i] || matches[i].limit->algorithm == &concurrency)
            continue;
        entries[i]->charged += matches[i].cost;
        if (entries[i]->meter)
            entries[i]->meter->paid += matches[i].meter->paid;
    }
}

/* Drops its slots. Returns whether anybody is still likely to report a cost. */
static bool release(const struct policy *policy, struct receipt *receipt)
{
    bool awaits_cost = false;
    size_t kept = 0;
    for (size_t i = 0; i < receipt->count; i++) {
        const struct limit *limit = policy_find_identity(policy, receipt->entries[i].identity);
        if (limit && limit->algorithm == &concurrency)
            continue;
        awaits_cost |= limit && (limit->settle_within_ms || !limit->counts_requests);
        receipt->entries[kept++] = receipt->entries[i];
    }
    receipt->count = kept;
    return awaits_cost;
}

static void close_late(const struct settlement *settlement)
{
    struct cell *cell = settlement->transaction.cells;
    cell->label = (struct label){.class = COUNTER_CLOSED_RECEIPT};
    cell->edit = (struct edit){true, 0, CLOSED_RECEIPT,
                               MAX(settlement->closed_until_ms, cell->state.expires_ms)};
}

static void update_receipt(struct settlement *settlement, struct receipt *receipt,
                           struct instant now)
{
    const Settlement *request = settlement->request;
    struct cell *cell = settlement->transaction.cells;
    bool closes = settlement_closes(request);
    if (closes || (request->release && !release(settlement->policy, receipt)))
        receipt->label = (struct label){.class = COUNTER_CLOSED_RECEIPT};
    cell->label = receipt->label;
    cell->edit = (struct edit){
        true, 0, closes ? CLOSED_RECEIPT : receipt_write(settlement->arena, receipt),
        request->keep_open ? now.steady_ms + receipt->lifetime_ms : cell->state.expires_ms};
    struct store *store = settlement->decider->session->store;
    if (cell->label.class == COUNTER_CLOSED_RECEIPT && store->methods->sharing(store, &cell->label))
        cell->edit.tail = TEXT("");
    if (closes && settlement->closed_until_ms)
        close_late(settlement);
}

/* A copy does not tell what the receipt has charged by now, so its costs wait for the true one.
 * Slots do not, since to free one twice does no harm. False if there is no room. */
static bool defer_costs(struct settlement *settlement, struct cell_doubt *doubt)
{
    struct transaction *transaction = &settlement->transaction;
    struct text deferred = deferral_add(settlement->arena, doubt->deferred, settlement->request);
    for (size_t i = 0; i < transaction->count; i++) {
        struct cell *cell = &transaction->cells[i];
        if (deferred.size && (!i || cell->algorithm == &concurrency))
            continue;
        cell->edit = (struct edit){0};
        doubt_about(transaction, cell)->unrefunded = 0;
    }
    transaction->event_count = 0;
    doubt->deferred = deferred;
    return deferred.size;
}

static void apply(struct transaction *transaction, struct instant now)
{
    struct settlement *settlement = CONTAINER_OF(transaction, struct settlement, transaction);
    struct state state = transaction->cells->state;
    settlement->wall_ms = now.wall_ms;
    settlement->has_lapsed =
        settlement->seen.size && !state.bytes.size && !settlement->request->release;
    if (settlement->has_lapsed)
        state.bytes = settlement->seen;
    if (settlement->closed_until_ms && state.bytes.size == CLOSED_RECEIPT_BYTES)
        close_late(settlement);
    struct receipt receipt;
    bool is_open = receipt_read(settlement->arena, state.bytes, &receipt);
    settlement->reply.result = is_open            ? SETTLED_AS(SETTLED)
                               : state.bytes.size ? SETTLED_AS(ALREADY_SETTLED)
                                                  : SETTLED_AS(UNKNOWN_RECEIPT);
    if (is_open && !settlement->has_counters)
        receipt_read(settlement->arena, arena_copy(settlement->arena, state.bytes),
                     &settlement->known);
    if (!is_open || !settlement->has_counters)
        return;
    settle_entries(settlement, &receipt, now);
    update_receipt(settlement, &receipt, now);
    struct cell_doubt *doubt = doubt_about(transaction, transaction->cells);
    if (doubt && doubt->is_copy && transaction->may_defer && !defer_costs(settlement, doubt))
        settlement->reply.result = SETTLED_AS(UNKNOWN_RECEIPT);
}

static void finish(struct transaction *transaction)
{
    struct settlement *settlement = CONTAINER_OF(transaction, struct settlement, transaction);
    settlement->failure = transaction->failure;
    if (!settlement->failure && settlement->reply.result == SETTLED_AS(UNKNOWN_RECEIPT))
        settlement->failure = transaction->doubt.cause;
    if (settlement->failure || settlement->has_counters ||
        settlement->reply.result != SETTLED_AS(SETTLED)) {
        settlement->done(settlement);
        return;
    }
    settlement->next = settlement->decider->resumed;
    settlement->decider->resumed = settlement;
}

/* Names the cells of an entry that the request has a say in, from `cells` on, and returns how many.
 */
static size_t add_match(struct settlement *settlement, struct receipt_entry *entry,
                        struct cell *cells)
{
    const struct limit *limit = policy_find_identity(settlement->policy, entry->identity);
    const struct receipt_meter *kept = entry->meter;
    bool is_named = limit && (limit->algorithm == &concurrency
                                  ? entry->charged
                                  : total_of(settlement->request, limit->unit) != NULL);
    bool is_recorded = limit && kept && kept->parts.count && !settlement->request->release;
    if (!is_named && !is_recorded)
        return 0;
    entry->label.limit = limit->algorithm == &prepaid ? 0 : limit_tag(limit);
    entry->rate.zone = limit->rate.zone;
    struct cell counter = {entry->key, entry->label, limit->algorithm, .rate = &entry->rate};
    struct match *match = &settlement->matches[settlement->match_count++];
    *match =
        (struct match){limit, .rate = entry->rate, .cell = cells,
                       .cell_count = is_named && !entry->rate.is_unlimited, .is_settled = true};
    size_t count = match->cell_count;
    if (count)
        *cells = counter;
    if (!kept)
        return count;
    struct meter *meter = match->meter = arena_alloc(settlement->arena, sizeof *meter);
    *meter = (struct meter){.subject = kept->subject,
                            .org = kept->org,
                            .overage = kept->overage,
                            .payer_identity = kept->payer};
    if (is_recorded)
        meter->totals = recording_make_cell(&cells[count++], &counter, &entry->rate);
    if (match->cell_count && kept->subject.size)
        count += meter_make_notice(match, &counter, &cells[count]);
    return count;
}

static void link_payers(struct settlement *settlement)
{
    struct match *matches = settlement->matches, *end = matches + settlement->match_count;
    for (struct match *match = matches; match < end; match++)
        for (struct match *payer = matches;
             match->meter && match->meter->payer_identity && match->cell_count && payer < end;
             payer++)
            if (payer->limit->identity == match->meter->payer_identity)
                match->meter->payer = payer;
}

static bool is_billed(const struct receipt *receipt)
{
    for (size_t i = 0; i < receipt->count; i++) {
        const struct receipt_entry *entry = &receipt->entries[i];
        if (label_is_in_ledger(&entry->label) || (entry->meter && entry->meter->parts.count))
            return true;
    }
    return false;
}

static void submit(struct settlement *settlement)
{
    struct receipt *known = &settlement->known;
    size_t most_cells = 1;
    for (size_t i = 0; i < known->count; i++)
        most_cells += known->entries[i].meter ? 1 + MAX_METER_CELLS : 1;
    struct cell *cells = arena_alloc(settlement->arena, most_cells * sizeof *cells);
    settlement->matches = arena_alloc(settlement->arena, known->count * sizeof(struct match));
    settlement->match_count = 0;
    settlement->has_counters = known->lifetime_ms;
    *cells = (struct cell){settlement->key, .label = known->label};
    size_t count = 1;
    for (size_t i = 0; i < known->count; i++)
        count += add_match(settlement, &known->entries[i], &cells[count]);
    link_payers(settlement);
    settlement->transaction = (struct transaction){cells,
                                                   count,
                                                   apply,
                                                   finish,
                                                   settlement->patience,
                                                   .needs_certainty = settlement->seen.size,
                                                   .is_repeatable = true,
                                                   .may_defer = is_billed(known)};
    store_submit(settlement->decider->session, &settlement->transaction);
}

void settlement_start(struct settlement *settlement)
{
    struct store_session *session = settlement->decider->session;
    settlement->policy = directory_policy(settlement->decider->directory);
    settlement->reply = (Settled){PROTOBUF_C_MESSAGE_INIT(&ration__v1__settled__descriptor),
                                  SETTLED_AS(UNKNOWN_RECEIPT)};
    settlement->problem = check(settlement->arena, settlement->request);
    if (settlement->problem ||
        !receipt_parse(session->store, from_wire(settlement->request->receipt), &settlement->key)) {
        settlement->done(settlement);
        return;
    }
    struct cell cell = {settlement->key, .label = {.class = COUNTER_CLOSED_RECEIPT}};
    struct text seen = session->store->methods->peek(session, &cell, settlement->arena).bytes;
    if (seen.size == CLOSED_RECEIPT_BYTES) {
        settlement->reply.result = SETTLED_AS(ALREADY_SETTLED);
        settlement->done(settlement);
        return;
    }
    if (!receipt_read(settlement->arena, seen, &settlement->known))
        settlement->known = (struct receipt){.label = cell.label};
    submit(settlement);
}

void settlement_start_late(struct settlement *settlement, const struct counter_key *key,
                           struct text seen, uint64_t until_ms)
{
    settlement->policy = directory_policy(settlement->decider->directory);
    settlement->key = *key;
    settlement->seen = seen;
    settlement->closed_until_ms = until_ms;
    if (receipt_read(settlement->arena, seen, &settlement->known) && settlement->known.lifetime_ms)
        submit(settlement);
    else
        settlement->done(settlement);
}

bool settlements_resume(struct decider *decider)
{
    bool has_any = decider->resumed;
    for (struct settlement *settlement; (settlement = decider->resumed);) {
        decider->resumed = settlement->next;
        if (decider->session) {
            submit(settlement);
        } else {
            settlement->failure = "the server is stopping";
            settlement->done(settlement);
        }
    }
    return has_any;
}
