#include "decide/settlement.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "decide/cells.h"

static const char *check(struct arena *arena, const Settlement *request)
{
    if (request->release && (request->keep_open || request->n_cost))
        return "release: it goes with no cost or keep_open";
    if (request->n_cost > MAX_COST_UNITS)
        return arena_printf(arena, "cost: more than %d units", MAX_COST_UNITS);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < request->n_cost; i++)
        problem = name_check(arena, "cost", from_wire(request->cost[i]->key));
    return problem;
}

static const uint64_t *total_of(const Settlement *request, struct text unit)
{
    for (size_t i = request->n_cost; i-- > 0;)
        if (text_equal(from_wire(request->cost[i]->key), unit))
            return &request->cost[i]->value;
    return NULL;
}

/* NULL if it has been removed since. */
static const struct limit *limit_of(const struct policy *policy, const struct receipt_entry *entry)
{
    struct text *key =
        map_find(&policy->limits_by_identity,
                 (struct text){(const char *)&entry->identity, sizeof entry->identity});
    return key ? CONTAINER_OF(key, struct limit, identity_key) : NULL;
}

static void settle_cost(const struct settlement *settlement, const struct limit *limit,
                        struct budget *budget, struct receipt_entry *entry)
{
    uint64_t total = MIN(*total_of(settlement->request, limit->unit), MAX_USED);
    unsigned factor = MAX(settlement->transaction.doubt.cost_factor, 1);
    uint64_t wall_ms = budget->now.wall_ms;
    if (total > entry->charged)
        limit->algorithm->charge(budget, amount_times(total - entry->charged, factor));
    else if (total < entry->charged && !settlement->request->keep_open)
        limit->algorithm->refund(budget, amount_times(entry->charged - total, factor),
                                 wall_ms - MIN(wall_ms, settlement->known.charged_at_ms));
    entry->charged = MAX(entry->charged, total);
}

static void settle_entry(const struct settlement *settlement, size_t place,
                         struct receipt_entry *entry, struct instant now)
{
    struct cell *cell = &settlement->transaction.cells[place];
    const struct limit *limit = settlement->limits[place];
    struct rate rate = *cell->rate;
    /* The caller's plan may have changed since, and that is not to be undone. */
    if (limit->algorithm->last_rate)
        limit->algorithm->last_rate(cell->state, &rate);
    struct budget budget = {&rate,
                            now,
                            cell->state,
                            cell->is_cramped,
                            settlement->arena,
                            &cell->edit,
                            .slot_id = receipt_slot_id(&settlement->key)};
    limit->algorithm->open(&budget);
    uint64_t before = budget.used + budget.set_aside;
    if (limit->algorithm != &concurrency) {
        settle_cost(settlement, limit, &budget, entry);
        cell->charged = (int64_t)(budget.used + budget.set_aside - before);
    } else if (settlement->request->keep_open) {
        concurrency_renew(&budget);
    } else {
        concurrency.refund(&budget, 1, 0);
    }
}

/* Drops its slots. Returns whether anybody is still likely to report a cost. */
static bool release(const struct policy *policy, struct receipt *receipt)
{
    bool awaits_cost = false;
    size_t kept = 0;
    for (size_t i = 0; i < receipt->count; i++) {
        const struct limit *limit = limit_of(policy, &receipt->entries[i]);
        if (limit && limit->algorithm == &concurrency)
            continue;
        awaits_cost |= limit && (limit->settle_within_ms || !limit->counts_requests);
        receipt->entries[kept++] = receipt->entries[i];
    }
    receipt->count = kept;
    return awaits_cost;
}

static void update_receipt(struct settlement *settlement, struct receipt *receipt,
                           struct instant now)
{
    const Settlement *request = settlement->request;
    struct cell *cell = settlement->transaction.cells;
    bool closes = !request->keep_open && !request->release;
    if (closes || (request->release && !release(settlement->policy, receipt)))
        receipt->label = (struct label){.class = COUNTER_CLOSED_RECEIPT};
    cell->label = receipt->label;
    cell->edit = (struct edit){
        true, 0, closes ? CLOSED_RECEIPT : receipt_write(settlement->arena, receipt),
        request->keep_open ? now.steady_ms + receipt->lifetime_ms : cell->state.expires_ms};
    struct store *store = settlement->decider->session->store;
    if (cell->label.class == COUNTER_CLOSED_RECEIPT && store->methods->sharing(store, &cell->label))
        cell->edit.tail = TEXT("");
}

static void apply(struct transaction *transaction, struct instant now)
{
    struct settlement *settlement = CONTAINER_OF(transaction, struct settlement, transaction);
    struct state state = transaction->cells->state;
    struct receipt receipt;
    bool is_open = receipt_read(settlement->arena, state.bytes, &receipt);
    settlement->reply.result = is_open            ? SETTLED_AS(SETTLED)
                               : state.bytes.size ? SETTLED_AS(ALREADY_SETTLED)
                                                  : SETTLED_AS(UNKNOWN_RECEIPT);
    if (is_open && !settlement->has_counters)
        settlement->known = receipt;
    if (!is_open || !settlement->has_counters)
        return;
    /* Since it was seen, it may have lost entries, but gained none. */
    for (size_t place = 1, next = 0; place < transaction->count; place++) {
        size_t i = next;
        while (i < receipt.count && memcmp(&receipt.entries[i].key, &transaction->cells[place].key,
                                           sizeof(struct counter_key)) != 0)
            i++;
        if (i < receipt.count)
            settle_entry(settlement, place, &receipt.entries[next = i], now);
    }
    update_receipt(settlement, &receipt, now);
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

static void submit(struct settlement *settlement)
{
    struct receipt *known = &settlement->known;
    struct cell *cells = arena_alloc(settlement->arena, (1 + known->count) * sizeof *cells);
    settlement->limits = (const struct limit **)arena_alloc(
        settlement->arena, (1 + known->count) * sizeof(struct limit *));
    settlement->has_counters = known->lifetime_ms;
    *cells = (struct cell){settlement->key, .label = known->label};
    size_t count = 1;
    for (size_t i = 0; i < known->count; i++) {
        struct receipt_entry *entry = &known->entries[i];
        const struct limit *limit = limit_of(settlement->policy, entry);
        if (!limit || !(limit->algorithm == &concurrency
                            ? entry->charged
                            : total_of(settlement->request, limit->unit) != NULL))
            continue;
        entry->label.limit = limit_tag(limit);
        entry->rate.zone = limit->rate.zone;
        settlement->limits[count] = limit;
        cells[count++] =
            (struct cell){entry->key, entry->label, limit->algorithm, .rate = &entry->rate};
    }
    settlement->transaction = (struct transaction){
        cells, count, apply, finish, settlement->patience, .is_repeatable = true};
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
