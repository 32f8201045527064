/* ration.v1.RateLimiter */
#include "api/handlers.h"

#include "base/bounds.h"
#include "decide/response.h"

struct batch {
    struct rpc *rpc;
    Ration__V1__DecisionBatch reply;
    size_t unfinished;
};

void limiter_note_decision(struct rpc *rpc, const struct decision *decision)
{
    engine_observe(rpc->engine, decision);
    rpc->most_reply_bytes += response_most_bytes(&decision->reply);
}

static void finish_one(struct decision *decision)
{
    struct rpc *rpc = decision->context;
    limiter_note_decision(rpc, decision);
    if (decision->problem)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", decision->problem);
    else if (decision->failure)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s", decision->failure);
    else
        rpc_reply(rpc, &decision->reply);
}

static bool sheds(struct rpc *rpc, size_t call_count)
{
    bool is_shed = engine_sheds(rpc->engine, call_count);
    if (is_shed)
        rpc_fail(rpc, RPC_UNAVAILABLE, OVERLOADED);
    return is_shed;
}

static void decide_one(struct rpc *rpc, enum action action)
{
    if (!sheds(rpc, 1))
        decision_start(rpc_new_decision(rpc, rpc->request, action, finish_one, rpc), NULL);
}

void limiter_check(struct rpc *rpc)
{
    decide_one(rpc, ACTION_CHECK);
}

void limiter_consume(struct rpc *rpc)
{
    decide_one(rpc, ACTION_CONSUME);
}

void limiter_charge(struct rpc *rpc)
{
    decide_one(rpc, ACTION_CHARGE);
}

void limiter_refund(struct rpc *rpc)
{
    decide_one(rpc, ACTION_REFUND);
}

static void reply_settled(struct rpc *rpc, const Settled *reply)
{
    rpc_reply(rpc, reply);
}

void limiter_settle(struct rpc *rpc)
{
    rpc_settle(rpc, rpc->request, reply_settled);
}

static void count_down(struct batch *batch)
{
    if (--batch->unfinished == 0)
        rpc_reply(batch->rpc, &batch->reply);
}

static void finish_in_batch(struct decision *decision)
{
    struct batch *batch = decision->context;
    limiter_note_decision(batch->rpc, decision);
    count_down(batch);
}

const char *limiter_check_count(struct arena *arena, size_t count)
{
    return count > MAX_BATCH_CALLS
               ? arena_printf(arena, "calls: a batch holds at most %d, and this one has %zu",
                              MAX_BATCH_CALLS, count)
               : NULL;
}

const char *limiter_check_work(struct rpc *rpc, Call *const *calls, size_t count)
{
    struct decider *decider = &rpc->engine->decider;
    if (count * policy_most_work(directory_policy(decider->directory)) <= MAX_REQUEST_WORK)
        return NULL;
    size_t work = 0;
    for (size_t i = 0; i < count; i++) {
        work += call_work(decider, calls[i]);
        if (i && work > MAX_REQUEST_WORK)
            return arena_printf(
                &rpc->arena,
                "calls: together they meet too many limits; send at most %zu such calls in a batch",
                i);
    }
    return NULL;
}

void limiter_consume_batch(struct rpc *rpc)
{
    const Ration__V1__CallBatch *request = rpc->request;
    const char *problem = limiter_check_count(&rpc->arena, request->n_calls);
    if (problem) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", problem);
        return;
    }
    if (sheds(rpc, request->n_calls))
        return;
    problem = limiter_check_work(rpc, request->calls, request->n_calls);
    if (problem) {
        rpc_fail(rpc, RPC_RESOURCE_EXHAUSTED, "%s", problem);
        return;
    }
    struct batch *batch = ARENA_NEW(&rpc->arena, struct batch, 1);
    *batch = (struct batch){rpc, RATION__V1__DECISION_BATCH__INIT, request->n_calls + 1};
    batch->reply.n_decisions = request->n_calls;
    batch->reply.decisions = ARENA_NEW(&rpc->arena, Decision *, request->n_calls);
    for (size_t i = 0; i < request->n_calls; i++) {
        struct decision *decision =
            rpc_new_decision(rpc, request->calls[i], ACTION_CONSUME, finish_in_batch, batch);
        batch->reply.decisions[i] = &decision->reply;
        decision_start(decision, NULL);
    }
    count_down(batch);
}
