#include "decide/apply.h"

#include "base/memory.h"
#include "decide/cells.h"
#include "decide/receipt.h"

#include <assert.h>

void match_judge(const struct decision *decision, struct match *match)
{
    match_choose_cell(decision, match);
    struct cell *cell = match->cell;
    struct budget *budget = &match->budget;
    *budget = (struct budget){
        .rate = &match->rate,
        .now = decision->now,
        .state = cell->state,
        .is_cramped = cell->is_cramped,
        .arena = decision->arena,
        .edit = &cell->edit,
        .window_ms = match->rate.period_ms,
    };
    match->wait_ms = 0;
    if (match->rate.count == 0) {
        match->verdict = VERDICT_FORBIDDEN;
        return;
    }
    const struct algorithm *algorithm = match->limit->algorithm;
    algorithm->open(budget);
    uint64_t needed = MAX(match->cost, 1);
    if (needed > match->rate.capacity) {
        match->verdict = VERDICT_TOO_LARGE;
    } else if (budget->used > match->rate.capacity - needed) {
        match->verdict = VERDICT_WAIT;
        match->wait_ms = algorithm->wait_ms(budget, match->rate.capacity - needed);
        if (decision->transaction.doubt.cause)
            match->wait_ms = MIN(match->wait_ms, decision->transaction.doubt.most_wait_ms);
    } else {
        match->verdict = VERDICT_FITS;
    }
}

void match_report(struct match *match)
{
    const struct limit *limit = match->limit;
    const struct plan *plan = match->numbers.plan.plan;
    uint64_t capacity = match->rate.count ? match->rate.capacity : 0;
    match->state = (LimitState){
        .base = PROTOBUF_C_MESSAGE_INIT(&ration__v1__limit_state__descriptor),
        .name = to_wire(limit->name),
        .limit = capacity,
        .remaining = capacity - MIN(capacity, match->budget.used),
        .reset_ms = match->verdict == VERDICT_WAIT && !limit->is_shadow ? match->wait_ms
                                                                        : match->budget.reset_ms,
        .exceeded = match->verdict != VERDICT_FITS,
        .shadow = limit->is_shadow,
        .plan = to_wire(plan ? plan->name : TEXT("")),
    };
}

bool match_governs(const struct match *match, const struct match *other)
{
    if (!other)
        return true;
    if (match->verdict != other->verdict)
        return match->verdict > other->verdict;
    if (match->verdict != VERDICT_FITS)
        return match->wait_ms > other->wait_ms;
    if (match->limit->counts_requests != other->limit->counts_requests)
        return match->limit->counts_requests;
    return match->state.remaining < other->state.remaining;
}

static void change(const struct decision *decision, struct match *match)
{
    const struct algorithm *algorithm = match->limit->algorithm;
    if (!match->cost || !match->rate.count)
        return;
    uint64_t cost = amount_times(match->cost, MAX(decision->transaction.doubt.cost_factor, 1));
    assert(cost >= 1 && cost <= MAX_USED);
    if (!decision_traits(decision)->gives_back) {
        algorithm->charge(&match->budget, cost);
        return;
    }
    uint64_t wall_ms = decision->now.wall_ms;
    uint64_t charged_at_ms = decision->call->charged_at_ms;
    algorithm->refund(&match->budget, cost,
                      charged_at_ms ? wall_ms - MIN(wall_ms, charged_at_ms) : 0);
}

/* Only a receipt could free it again. It is no amount that a store could give back. */
static void take_slot(const struct decision *decision, struct match *match)
{
    if (!decision->receipt || decision->reply.outcome != OUTCOME(ALLOWED))
        return;
    match->budget.slot_id = receipt_slot_id(&decision->receipt->key);
    match->budget.may_hold_slot = decision->decider->session->store->is_remote;
    change(decision, match);
}

static Outcome outcome_of(const struct decision *decision)
{
    static const Outcome by_verdict[] = {
        [VERDICT_WAIT] = OUTCOME(RATE_LIMITED),
        [VERDICT_TOO_LARGE] = OUTCOME(COST_TOO_LARGE),
        [VERDICT_FORBIDDEN] = OUTCOME(FORBIDDEN),
    };
    if (decision->gate_outcome)
        return decision->gate_outcome;
    if (decision->refuser)
        return by_verdict[decision->refuser->verdict];
    if (!decision_traits(decision)->may_refuse)
        return OUTCOME(ALLOWED);
    if (!decision->is_let_in)
        return OUTCOME(UNAUTHENTICATED);
    for (size_t i = 0; decision->transaction.doubt.refuses && i < decision->match_count; i++)
        if (!decision->matches[i].limit->is_shadow)
            return OUTCOME(UNAVAILABLE);
    return OUTCOME(ALLOWED);
}

void decision_apply(struct decision *decision)
{
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        match_judge(decision, match);
        if (!decision_traits(decision)->may_refuse)
            match->verdict = VERDICT_FITS; /* it has happened already */
        if (match->verdict != VERDICT_FITS && !match->limit->is_shadow &&
            match_governs(match, decision->refuser))
            decision->refuser = match;
    }
    decision->reply.outcome = outcome_of(decision);
    bool charges = decision_traits(decision)->writes && !decision->refuser &&
                   decision->reply.outcome != OUTCOME(UNAVAILABLE);
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        uint64_t before = match->budget.used + match->budget.set_aside;
        if (charges && match->verdict == VERDICT_FITS)
            (match->rate.is_concurrent ? take_slot : change)(decision, match);
        match->cell->charged =
            match->rate.is_concurrent
                ? 0
                : (int64_t)(match->budget.used + match->budget.set_aside - before);
        match_finish_cells(decision, match);
        match_report(match);
    }
}
