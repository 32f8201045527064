#include "decide/apply.h"

#include "base/memory.h"
#include "decide/balance.h"
#include "decide/ban.h"
#include "decide/cells.h"
#include "decide/receipt.h"
#include "decide/recording.h"

#include <assert.h>

static bool has_overage(const struct match *match)
{
    return match->meter && match->meter->overage;
}

void match_open(const struct posting *posting, struct match *match)
{
    struct cell *cell = match->cell;
    match->budget = (struct budget){
        .rate = &match->rate,
        .now = posting->now,
        .state = cell->state,
        .is_cramped = cell->is_cramped,
        .arena = posting->arena,
        .edit = &cell->edit,
        .keeps_window = match->is_settled,
        .window_ms = match->rate.period_ms,
    };
    match->is_open = match->rate.count || has_overage(match) ||
                     match->limit->algorithm == &prepaid || match->limit->counts_first;
    if (match->is_open)
        match->limit->algorithm->open(&match->budget);
}

static void judge_count(struct match *match)
{
    uint64_t needed = MAX(match->cost, 1);
    if (match->limit->counts_first) {
        bool is_over = match->budget.used + match->cost > match->rate.capacity;
        match->verdict = is_over ? VERDICT_WAIT : VERDICT_FITS;
        match->wait_ms = is_over ? match->budget.reset_ms : 0;
    } else if (needed > match->rate.capacity) {
        match->verdict = VERDICT_TOO_LARGE;
    } else if (match->budget.used > match->rate.capacity - needed) {
        match->verdict = VERDICT_WAIT;
        match->wait_ms =
            match->limit->algorithm->wait_ms(&match->budget, match->rate.capacity - needed);
    }
}

void match_judge(const struct decision *decision, struct match *match)
{
    struct posting posting = posting_of(decision);
    match_choose_cell(decision, match);
    /* A balance must not pay for what others have used. */
    if (match->sharing == SHARING_ALL && match->meter && match->meter->payer && match->rate.count) {
        match->meter->payer = NULL;
        match->meter->overage = OVERAGE_REFUSED;
    }
    match->is_settled = false;
    match_open(&posting, match);
    match->wait_ms = 0;
    match->verdict = match->is_open ? VERDICT_FITS : VERDICT_FORBIDDEN;
    if (match->limit->algorithm == &prepaid)
        balance_judge(match);
    else if (match->is_open && !has_overage(match))
        judge_count(match);
    if (match->meter && match->meter->ban)
        ban_judge(&posting, match);
    if (decision->transaction.doubt.cause)
        match->wait_ms = MIN(match->wait_ms, decision->transaction.doubt.most_wait_ms);
}

void match_report(struct match *match)
{
    const struct limit *limit = match->limit;
    const struct plan *plan = match->numbers.plan.plan;
    uint64_t capacity = match->rate.count ? match->rate.capacity : 0;
    if (limit->algorithm == &prepaid)
        capacity = (uint64_t)MAX(match->budget.balance.credit.granted, 0);
    bool is_banned = match->meter && match->meter->ban_left_ms;
    match->state = (LimitState){
        .base = PROTOBUF_C_MESSAGE_INIT(&ration__v1__limit_state__descriptor),
        .name = to_wire(limit->name),
        .limit = capacity,
        .remaining = is_banned ? 0 : capacity - MIN(capacity, match->budget.used),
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
        return match->wait_ms > other->wait_ms || match->limit->pays_only_overage;
    if (match->limit->counts_requests != other->limit->counts_requests)
        return match->limit->counts_requests;
    return match->state.remaining < other->state.remaining;
}

void match_refund(const struct transaction *transaction, struct match *match, uint64_t cost,
                  uint64_t age_ms)
{
    match->limit->algorithm->refund(&match->budget, cost, age_ms);
    struct cell_doubt *doubt = doubt_about(transaction, match->cell);
    if (doubt)
        doubt->unrefunded = match->budget.unrefunded;
}

static void change(const struct decision *decision, struct match *match)
{
    const struct algorithm *algorithm = match->limit->algorithm;
    uint64_t cost = match->cost - (match->meter ? match->meter->paid : 0);
    if (!cost || !match->is_open)
        return;
    cost = amount_times(cost, MAX(decision->transaction.doubt.cost_factor, 1));
    assert(cost >= 1 && cost <= MAX_USED);
    if (!decision_traits(decision)->gives_back) {
        algorithm->charge(&match->budget, cost);
        return;
    }
    uint64_t wall_ms = decision->now.wall_ms;
    uint64_t charged_at_ms = decision->call->charged_at_ms;
    match_refund(&decision->transaction, match, cost,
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
        [VERDICT_OUT_OF_CREDIT] = OUTCOME(OUT_OF_CREDIT),
        [VERDICT_FORBIDDEN] = OUTCOME(FORBIDDEN),
    };
    if (decision->gate_outcome)
        return decision->gate_outcome;
    if (decision->refuser)
        return by_verdict[decision->refuser->verdict];
    if (!decision_traits(decision)->may_refuse)
        return balances_have_room(decision->matches, decision->match_count) ? OUTCOME(ALLOWED)
                                                                            : OUTCOME(UNAVAILABLE);
    if (!decision->is_let_in)
        return OUTCOME(UNAUTHENTICATED);
    for (size_t i = 0; decision->transaction.doubt.refuses && i < decision->match_count; i++)
        if (!decision->matches[i].limit->is_shadow)
            return OUTCOME(UNAVAILABLE);
    return decision->transaction.doubt.refuses && decision->unlimited_count ? OUTCOME(UNAVAILABLE)
                                                                            : OUTCOME(ALLOWED);
}

static void judge_meters(struct decision *decision)
{
    struct posting posting = posting_of(decision);
    if (!decision_traits(decision)->gives_back)
        overages_split(posting.transaction, decision->matches, decision->match_count);
    overages_judge(posting.transaction, decision->matches, decision->match_count);
    for (struct match *match = decision->matches;
         decision->action == ACTION_CONSUME && match < decision->matches + decision->match_count;
         match++)
        if (match->meter && match->meter->ban)
            ban_start(&posting, match);
}

static void finish_meters(struct decision *decision, bool charges)
{
    struct posting posting = posting_of(decision);
    for (size_t i = 0; i < decision->match_count + decision->unlimited_count; i++) {
        struct match *match = &decision->matches[i];
        if (!match->meter)
            continue;
        if (i < decision->match_count)
            meter_finish(&posting, match);
        if (!charges || !match->meter->totals)
            continue;
        if (decision_traits(decision)->gives_back)
            recording_refund(&posting, match, decision->call->charged_at_ms);
        else
            recording_charge(&posting, match,
                             decision->receipt ? decision->receipt_lifetime_ms : 0);
    }
}

void decision_apply(struct decision *decision)
{
    for (size_t i = 0; i < decision->match_count; i++)
        match_judge(decision, &decision->matches[i]);
    if (decision->has_meters)
        judge_meters(decision);
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        if (!decision_traits(decision)->may_refuse)
            match->verdict = VERDICT_FITS; /* it has happened already */
        if (match->verdict != VERDICT_FITS && !match->limit->is_shadow &&
            match_governs(match, decision->refuser))
            decision->refuser = match;
    }
    decision->reply.outcome = outcome_of(decision);
    bool charges = decision_traits(decision)->writes &&
                   (!decision->refuser || decision->refuser->limit->counts_first) &&
                   decision->reply.outcome != OUTCOME(UNAVAILABLE);
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        uint64_t before = match->budget.used + match->budget.set_aside;
        if (charges && (match->verdict == VERDICT_FITS || match->limit->counts_first))
            (match->rate.is_concurrent ? take_slot : change)(decision, match);
        match->cell->charged =
            match->rate.is_concurrent
                ? 0
                : (int64_t)(match->budget.used + match->budget.set_aside - before);
        match_finish_cells(decision, match);
        match_report(match);
    }
    for (size_t i = 0; i < decision->match_count + decision->unlimited_count; i++) {
        struct match *match = &decision->matches[i];
        match->spent = !charges || match->rate.is_concurrent   ? 0
                       : decision_traits(decision)->gives_back ? -(int64_t)match->cost
                                                               : (int64_t)match->cost;
    }
    if (decision->has_meters && decision_traits(decision)->writes)
        finish_meters(decision, charges);
}
