#include "decide/decision.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "decide/answer.h"
#include "decide/apply.h"
#include "decide/cells.h"
#include "decide/lookahead.h"
#include "decide/match.h"
#include "decide/response.h"
#include "decide/settlement.h"
#include "policy/host.h"

/* A limit that applies costs this many times as much as one that is only looked at. */
#define WORK_PER_MATCH 40
#define HEADER_BYTES_PER_WORK 16

void decider_free(struct decider *decider)
{
    buffer_free(&decider->subject);
}

struct decision *decision_new(struct decider *decider, struct arena *arena, const Call *call,
                              enum action action)
{
    struct decision *decision = ARENA_NEW(arena, struct decision, 1);
    decision->decider = decider;
    decision->arena = arena;
    decision->call = call;
    decision->action = action;
    decision->caller.is_past = action_traits[action].is_correction;
    return decision;
}

static bool is_on(const struct decision *decision, enum route_role role)
{
    for (size_t i = 0; i < decision->hits.count; i++)
        if (decision->hits.items[i].route->role == role)
            return true;
    return false;
}

static void pass_gate(struct decision *decision)
{
    const struct terms *terms = &decision->caller.terms;
    if (terms->gate_outcome == OUTCOME(SUBSCRIPTION_REQUIRED) &&
        (is_on(decision, ROUTE_PUBLIC) || is_on(decision, ROUTE_UNGATED)))
        return;
    decision->gate_outcome = terms->gate_outcome;
    decision->gate_reason = terms->gate_reason;
}

bool decision_prepare(struct decision *decision)
{
    const Call *call = decision->call;
    struct caller *caller = &decision->caller;
    const struct policy *policy = decision->policy = directory_policy(decision->decider->directory);
    decision->now = store_now(decision->decider->session);
    if (!decision->problem)
        decision->problem = call_check(decision->arena, call, &caller->ip);
    if (decision->problem) {
        decision->gate_outcome = OUTCOME(INVALID_CALL);
        decision->gate_reason = decision->problem;
        return false;
    }
    caller->has_ip = call->ip.len > 0;
    caller_identify(caller, decision->arena, call, decision->decider->directory, policy,
                    decision->now.wall_ms);
    if (policy->hosts.count)
        decision->host = hosts_find(&policy->hosts, from_wire(call->host));
    routes_match(&policy->routes, decision->arena, from_wire(call->method), from_wire(call->path),
                 &decision->hits);

    bool is_authenticated = caller->kind == CALLER_AUTHENTICATED;
    if (is_authenticated && decision_traits(decision)->passes_gate)
        pass_gate(decision);
    decision->is_let_in =
        is_authenticated ||
        (caller->kind == CALLER_ANONYMOUS &&
         (policy->allows_anonymous || decision->is_preflight || is_on(decision, ROUTE_PUBLIC)));
    return true;
}

static bool is_unprotected(const struct decision *decision)
{
    return decision->answer && !decision->has_room_for_answer && answer_is_required(decision);
}

static void apply(struct transaction *transaction, struct instant now)
{
    struct decision *decision = CONTAINER_OF(transaction, struct decision, transaction);
    decision->now = now;
    decision->refuser = NULL;
    decision->receipt_key = NULL;
    decision->is_degraded = transaction->doubt.cause;
    decision->ignores_request_id = false;
    decision->request_id = TEXT("");
    enum recall recall = decision->answer ? answer_recall(decision) : RECALL_NOTHING;
    decision->is_repeat = recall != RECALL_NOTHING;
    decision->is_rendered = recall == RECALL_REPLY;
    if (decision->is_repeat || is_unprotected(decision))
        return;
    decision_apply(decision);
    if (decision->receipt && decision->reply.outcome == OUTCOME(ALLOWED))
        receipt_issue(decision);
    if (decision->answer && decision->has_room_for_answer &&
        decision->reply.outcome == OUTCOME(ALLOWED))
        answer_remember(decision);
}

/* Nothing is known of its limits, and it may be tried again. */
static void note_failure(struct decision *decision, const char *failure)
{
    decision->failure = decision->gate_reason = failure;
    decision->reply.outcome = decision->gate_outcome = OUTCOME(UNAVAILABLE);
    decision->match_count = decision->unlimited_count = 0;
    decision->refuser = NULL;
    decision->receipt_key = NULL;
    decision->is_repeat = decision->is_rendered = false;
}

static void finish(struct transaction *transaction)
{
    struct decision *decision = CONTAINER_OF(transaction, struct decision, transaction);
    if (transaction->failure)
        note_failure(decision, transaction->failure);
    else if (!decision->is_repeat && is_unprotected(decision))
        note_failure(decision, "there is no room to remember its idempotency key; try again");
    else if (decision->action == ACTION_CHARGE && !decision->failure &&
             decision->reply.outcome == OUTCOME(UNAVAILABLE))
        note_failure(decision, NO_ROOM_TO_RECORD); /* for a balance */
    /* Rendering is left until the store holds no locks. */
    if (!decision->is_rendered)
        response_render(decision);
    decision->done(decision);
}

/* A total is exact, so it cannot be shared as a budget can. */
static bool has_room_to_record(const struct decision *decision)
{
    struct store_session *session = decision->decider->session;
    const struct store_methods *store = session->store->methods;
    if (!session->memory.is_high || !decision_traits(decision)->writes ||
        decision_traits(decision)->gives_back)
        return true;
    for (size_t i = 0; i < decision->match_count + decision->unlimited_count; i++) {
        const struct meter *meter = decision->matches[i].meter;
        if (meter && meter->totals && store->sharing(session->store, &meter->totals->label) &&
            !store->knows(session, meter->totals))
            return false;
    }
    return true;
}

static void submit(struct decision *decision)
{
    bool is_valid = decision_prepare(decision);
    if (!decision->gate_outcome && decision->is_shed)
        note_failure(decision, OVERLOADED);
    if (!decision->gate_outcome)
        matches_find(decision);
    bool may_get_receipt = decision->policy->gives_receipts && decision->action == ACTION_CONSUME;
    size_t count = 0, match_count = decision->match_count + decision->unlimited_count;
    size_t most_per_match =
        cells_per_match(decision->decider->session) + (decision->has_meters ? MAX_METER_CELLS : 0);
    bool is_remembered = is_valid &&
                         (decision->call->idempotency_key.len || decision->client_id.size) &&
                         decision_traits(decision)->writes;
    struct cell *cells = arena_alloc(
        decision->arena,
        (match_count * most_per_match + is_remembered + may_get_receipt) * sizeof *cells);
    for (size_t i = 0; i < match_count; i++)
        count += match_make_cells(decision, &decision->matches[i], &cells[count]);
    if (decision->has_meters && !has_room_to_record(decision)) {
        note_failure(decision, NO_ROOM_TO_RECORD);
        count = 0;
    }
    if (may_get_receipt && !receipt_make_cell(decision, &cells[count])) {
        decision->gate_outcome = OUTCOME(RATE_LIMITED);
        decision->gate_reason = "memory is short, and this caller has too many open receipts";
        decision->match_count = decision->unlimited_count = count = 0;
    }
    count += decision->receipt != NULL;
    if (is_remembered && !decision->failure)
        answer_make_cell(decision, &cells[count++]);
    decision->transaction =
        (struct transaction){cells, count, apply, finish, .patience = decision->patience};
    store_submit(decision->decider->session, &decision->transaction);
}

static size_t match_work(const struct limit *limit)
{
    return WORK_PER_MATCH + limit->header_bytes / HEADER_BYTES_PER_WORK;
}

size_t policy_most_work(const struct policy *policy)
{
    return policy->limit_count * (1 + WORK_PER_MATCH) + policy->routes.count +
           policy->header_bytes / HEADER_BYTES_PER_WORK;
}

size_t call_work(struct decider *decider, const Call *call)
{
    struct arena arena = {0};
    struct decision *decision = decision_new(decider, &arena, call, ACTION_CONSUME);
    if (decision_prepare(decision) && !decision->gate_outcome)
        matches_find(decision);
    size_t work = decision->policy->unrouted_count + decision->hits.count;
    for (size_t i = 0; i < decision->match_count + decision->unlimited_count; i++)
        work += match_work(decision->matches[i].limit);
    arena_free(&arena);
    return work;
}

static void submit_waiting(struct decider *decider)
{
    if (decider->waiting_count > 1)
        lookahead_run(decider, decider->waiting, decider->waiting_count);
    for (size_t i = 0; i < decider->waiting_count; i++)
        submit(decider->waiting[i]);
    decider->waiting_count = 0;
}

void decision_start(struct decision *decision, const char *problem)
{
    struct decider *decider = decision->decider;
    decision->problem = problem;
    bool waits = lookahead_helps(decider->directory, decision->call);
    if (!waits || decider->waiting_count == COUNT_OF(decider->waiting))
        submit_waiting(decider);
    if (waits)
        decider->waiting[decider->waiting_count++] = decision;
    else
        submit(decision);
}

void decision_start_matched(struct decision *decision, struct match *match)
{
    decision->now = store_now(decision->decider->session);
    decision->is_let_in = true;
    decision->matches = match;
    decision->match_count = 1;
    if (decision->is_shed)
        note_failure(decision, OVERLOADED);
    decision->transaction =
        (struct transaction){match->cells, decision->failure ? 0 : match->cell_count, apply, finish,
                             .patience = decision->patience};
    store_submit(decision->decider->session, &decision->transaction);
}

void decider_flush(struct decider *decider)
{
    submit_waiting(decider);
    do
        store_flush(decider->session);
    while (settlements_resume(decider));
}
