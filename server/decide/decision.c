#include "decide/decision.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/apply.h"
#include "decide/match.h"
#include "decide/response.h"
#include "policy/host.h"

#define REMEMBERED_MS MINUTE_MS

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

static void make_answer_cell(struct decision *decision, struct cell *cell)
{
    struct buffer *subject = &decision->decider->subject;
    subject->size = 0;
    buffer_add(subject, TEXT("answer:"));
    buffer_add_char(subject, (char)decision->action);
    call_write_fingerprint(subject, decision->call);
    *cell = (struct cell){
        .key = store_key(decision->decider->session->store, buffer_text(subject)),
        .class = COUNTER_ANSWER,
    };
}

static bool recall_answer(struct decision *decision, const struct cell *cell)
{
    const char *problem;
    const Decision *first = cell->state.bytes.size
                                ? message_decode(decision->arena, &ration__v1__decision__descriptor,
                                                 cell->state.bytes, &problem)
                                : NULL;
    if (!first)
        return false;
    decision->reply = *first;
    decision->reply.base.n_unknown_fields = 0; /* a later version's, which have no bound */
    for (size_t i = 0; i < first->n_limits; i++)
        first->limits[i]->base.n_unknown_fields = 0;
    for (size_t i = 0; i < first->n_headers; i++)
        first->headers[i]->base.n_unknown_fields = 0;
    return true;
}

static void remember_answer(struct decision *decision, struct cell *cell)
{
    struct buffer bytes = {.arena = decision->arena};
    message_encode_within(&bytes, &decision->reply, response_most_bytes(&decision->reply));
    cell->edit = (struct edit){
        .is_made = true,
        .tail = buffer_text(&bytes),
        .expires_ms = decision->now.steady_ms + REMEMBERED_MS,
    };
}

static void apply(struct transaction *transaction, struct instant now)
{
    struct decision *decision = CONTAINER_OF(transaction, struct decision, transaction);
    struct cell *answer = decision->answer;
    decision->now = now;
    decision->refuser = NULL;
    decision->is_repeat = answer && recall_answer(decision, answer);
    if (decision->is_repeat)
        return;
    decision_apply(decision);
    if (!answer)
        return;
    response_render(decision);
    if (decision->reply.outcome == OUTCOME(ALLOWED))
        remember_answer(decision, answer);
}

/* Nothing is known of its limits, and it may be tried again. */
static void note_failure(struct decision *decision, const char *failure)
{
    decision->failure = decision->gate_reason = failure;
    decision->reply.outcome = decision->gate_outcome = OUTCOME(UNAVAILABLE);
    decision->match_count = 0;
    decision->refuser = NULL;
    decision->is_repeat = false;
}

static void finish(struct transaction *transaction)
{
    struct decision *decision = CONTAINER_OF(transaction, struct decision, transaction);
    if (transaction->failure)
        note_failure(decision, transaction->failure);
    /* Where it can be, rendering is left until the store holds no locks. */
    if (!decision->answer || transaction->failure)
        response_render(decision);
    decision->done(decision);
}

static void submit(struct decision *decision)
{
    bool is_valid = decision_prepare(decision);
    if (!decision->gate_outcome && decision->is_shed)
        note_failure(decision, OVERLOADED);
    if (!decision->gate_outcome)
        matches_find(decision);
    bool is_remembered = is_valid && !decision->failure && decision->call->idempotency_key.len &&
                         decision_traits(decision)->writes;
    size_t count = decision->match_count + is_remembered;
    struct cell *cells = arena_alloc(decision->arena, count * sizeof *cells);
    for (size_t i = 0; i < decision->match_count; i++)
        match_make_cell(decision, &decision->matches[i], &cells[i]);
    if (is_remembered)
        make_answer_cell(decision, decision->answer = &cells[decision->match_count]);
    decision->transaction =
        (struct transaction){cells, count, apply, finish, .patience = decision->patience};
    store_submit(decision->decider->session, &decision->transaction);
}

static void submit_waiting(struct decider *decider)
{
    for (size_t i = 0; i < decider->waiting_count; i++)
        directory_prefetch_holder(decider->directory, caller_key_hash(&decider->waiting[i]->caller,
                                                                      decider->waiting[i]->call));
    for (size_t i = 0; i < decider->waiting_count; i++)
        submit(decider->waiting[i]);
    decider->waiting_count = 0;
}

void decision_start(struct decision *decision, const char *problem)
{
    struct decider *decider = decision->decider;
    decision->problem = problem;
    size_t key_bytes = decision->call->api_key.len;
    bool waits = key_bytes && key_bytes <= MAX_API_KEY_BYTES;
    if (!waits || decider->waiting_count == COUNT_OF(decider->waiting))
        submit_waiting(decider);
    if (!waits) {
        submit(decision);
        return;
    }
    directory_prefetch_key(decider->directory, caller_key_hash(&decision->caller, decision->call));
    decider->waiting[decider->waiting_count++] = decision;
}

void decider_flush(struct decider *decider)
{
    submit_waiting(decider);
    store_flush(decider->session);
}
