/* ration.v1.RateLimiter/Stream: one message of it. What fails does so in the reply, since an error
 * would end the stream. */
#include "api/handlers.h"

#include "base/memory.h"
#include "base/timestamp.h"

#define MIN_CLIENT_ID_BYTES 16
#define MAX_CLIENT_ID_BYTES 64

typedef Ration__V1__StreamRequest StreamRequest;

struct group {
    struct rpc *rpc;
    Ration__V1__StreamReply reply;
    struct settlement *settlements;
    size_t unfinished;
};

static void add_failure(struct group *group, size_t index, size_t count, enum rpc_code code,
                        const char *message)
{
    const ProtobufCMessageDescriptor *descriptor = &ration__v1__stream_reply__failure__descriptor;
    Ration__V1__StreamReply__Failure *failure =
        MESSAGE_ADD(&group->rpc->arena, &group->reply, failures, *descriptor);
    failure->index = (uint32_t)index;
    failure->count = (uint32_t)count;
    failure->code = code;
    failure->message = to_wire(text_of(message));
    group->rpc->most_reply_bytes += message_most_overhead(descriptor) + failure->message.len;
}

static void count_down(struct group *group)
{
    if (--group->unfinished == 0)
        rpc_reply(group->rpc, &group->reply);
}

static void finish_item(struct group *group, size_t index, const char *problem, const char *failure)
{
    if (problem || failure)
        add_failure(group, index, 1, problem ? RPC_INVALID_ARGUMENT : RPC_UNAVAILABLE,
                    problem ? problem : failure);
    count_down(group);
}

static void finish_call(struct decision *decision)
{
    struct group *group = decision->context;
    limiter_note_decision(group->rpc, decision);
    finish_item(group, decision->sequence - group->reply.sequence, decision->problem,
                decision->failure);
}

static void finish_settlement(struct settlement *settlement)
{
    struct group *group = settlement->context;
    engine_observe_settlement(group->rpc->engine, settlement);
    settlement->reply.base.descriptor = &ration__v1__settled__descriptor;
    group->rpc->most_reply_bytes += message_most_overhead(&ration__v1__settled__descriptor);
    finish_item(group, (size_t)(settlement - group->settlements), settlement->problem,
                settlement->failure);
}

static const enum action actions[] = {
    [RATION__V1__STREAM_REQUEST__RPC__CONSUME] = ACTION_CONSUME,
    [RATION__V1__STREAM_REQUEST__RPC__CHECK] = ACTION_CHECK,
    [RATION__V1__STREAM_REQUEST__RPC__CHARGE] = ACTION_CHARGE,
    [RATION__V1__STREAM_REQUEST__RPC__REFUND] = ACTION_REFUND,
};

static void start_calls(struct group *group, const StreamRequest *request)
{
    struct rpc *rpc = group->rpc;
    group->reply.n_decisions = request->n_calls;
    group->reply.decisions = ARENA_NEW(&rpc->arena, Decision *, request->n_calls);
    for (size_t i = 0; i < request->n_calls; i++) {
        Call *call = request->calls[i];
        struct decision *decision =
            rpc_new_decision(rpc, call, actions[request->rpc], finish_call, group);
        decision->sequence = request->sequence + i;
        if (!call->idempotency_key.len) {
            decision->client_id = from_wire(request->client_id);
            call->retry_within_ms = request->retry_within_ms;
        }
        group->reply.decisions[i] = &decision->reply;
        decision_start(decision, NULL);
    }
}

static void start_settlements(struct group *group, const StreamRequest *request)
{
    struct rpc *rpc = group->rpc;
    group->reply.n_settled = request->n_settlements;
    group->reply.settled = ARENA_NEW(&rpc->arena, Settled *, request->n_settlements);
    group->settlements =
        arena_alloc(&rpc->arena, request->n_settlements * sizeof(struct settlement));
    for (size_t i = 0; i < request->n_settlements; i++) {
        group->settlements[i] =
            (struct settlement){&rpc->engine->decider, &rpc->arena, request->settlements[i],
                                finish_settlement,     group,       .patience = &rpc->patience};
        group->reply.settled[i] = &group->settlements[i].reply;
        settlement_start(&group->settlements[i]);
    }
}

static const char *check_request(struct arena *arena, const StreamRequest *request, size_t count)
{
    const char *problem = limiter_check_count(arena, count);
    if (problem)
        return problem;
    if (request->n_calls && request->n_settlements)
        return "a message has calls or settlements, but not both";
    if ((size_t)request->rpc >= COUNT_OF(actions))
        return "rpc: this server does not know it";
    size_t id_bytes = request->client_id.len;
    return id_bytes && (id_bytes < MIN_CLIENT_ID_BYTES || id_bytes > MAX_CLIENT_ID_BYTES)
               ? arena_printf(arena, "client_id: give %d to %d random bytes", MIN_CLIENT_ID_BYTES,
                              MAX_CLIENT_ID_BYTES)
               : NULL;
}

void limiter_stream(struct rpc *rpc)
{
    const StreamRequest *request = rpc->request;
    size_t count = request->n_calls + request->n_settlements;
    struct group *group = arena_alloc(&rpc->arena, sizeof *group);
    *group = (struct group){rpc, RATION__V1__STREAM_REPLY__INIT, .unfinished = 1};
    group->reply.sequence = request->sequence;
    rpc->most_reply_bytes = message_most_overhead(&ration__v1__stream_reply__descriptor);
    if (request->timeout_ms) {
        uint64_t deadline_ns = uv_hrtime() + request->timeout_ms * NS_PER_MS;
        uint64_t *own_ns = &rpc->patience.deadline_ns;
        *own_ns = *own_ns ? MIN(*own_ns, deadline_ns) : deadline_ns;
    }

    const char *problem = check_request(&rpc->arena, request, count);
    if (problem) {
        add_failure(group, 0, count, RPC_INVALID_ARGUMENT, problem);
    } else if (engine_sheds(rpc->engine, count)) {
        add_failure(group, 0, count, RPC_UNAVAILABLE, OVERLOADED);
    } else if ((problem = limiter_check_work(rpc, request->calls, request->n_calls))) {
        add_failure(group, 0, count, RPC_RESOURCE_EXHAUSTED, problem);
    } else {
        group->unfinished += count;
        (request->n_calls ? start_calls : start_settlements)(group, request);
    }
    count_down(group);
}
