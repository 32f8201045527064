#include "rpc/rpc.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "wire/gzip.h"

#include <assert.h>

static const struct {
    const char *name;
    unsigned status;
} codes[] = {
    [RPC_OK] = {"ok", 200},
    [RPC_UNKNOWN] = {"unknown", 500},
    [RPC_INVALID_ARGUMENT] = {"invalid_argument", 400},
    [RPC_DEADLINE_EXCEEDED] = {"deadline_exceeded", 504},
    [RPC_NOT_FOUND] = {"not_found", 404},
    [RPC_ALREADY_EXISTS] = {"already_exists", 409},
    [RPC_PERMISSION_DENIED] = {"permission_denied", 403},
    [RPC_RESOURCE_EXHAUSTED] = {"resource_exhausted", 429},
    [RPC_FAILED_PRECONDITION] = {"failed_precondition", 400},
    [RPC_UNIMPLEMENTED] = {"unimplemented", 501},
    [RPC_INTERNAL] = {"internal", 500},
    [RPC_UNAVAILABLE] = {"unavailable", 503},
    [RPC_UNAUTHENTICATED] = {"unauthenticated", 401},
};

unsigned rpc_code_status(enum rpc_code code)
{
    return codes[code].status;
}

enum rpc_code rpc_code_of_refusal(unsigned status)
{
    for (size_t code = RPC_INVALID_ARGUMENT; code < COUNT_OF(codes); code++)
        if (codes[code].status == status)
            return (enum rpc_code)code;
    return status == 402 ? RPC_RESOURCE_EXHAUSTED : RPC_PERMISSION_DENIED;
}

void rpc_write_error(struct buffer *out, enum rpc_code code, const char *message)
{
    buffer_printf(out, "{\"code\":\"%s\",\"message\":\"", codes[code].name);
    escape_json(out, text_of(message));
    buffer_add_string(out, "\"}");
}

const struct method *method_find(const struct method *methods, struct text path)
{
    for (; methods->handle; methods++)
        if (text_equal(methods->path, path))
            return methods;
    return NULL;
}

void rpc_pin(struct rpc *rpc)
{
    if (rpc->lease)
        return;
    rpc->lease = engine_lease(rpc->engine);
    rpc->lease->user_count++;
}

void rpc_unpin(struct rpc *rpc)
{
    lease_release(rpc->lease);
    rpc->lease = NULL;
}

void rpc_note_trace(struct rpc *rpc, struct text traceparent)
{
    struct trace_parent parent = {0};
    if (!rpc->trace && rpc->engine->service->tracer.is_on)
        trace_parent_read(traceparent, &parent);
    if (parent.started_ns)
        rpc->trace = memcpy(arena_alloc(&rpc->arena, sizeof parent), &parent, sizeof parent);
}

void rpc_send(struct rpc *rpc, const void *reply)
{
    assert(rpc->method->kind != METHOD_UNARY);
    rpc->reply = reply;
    rpc->send(rpc);
}

void rpc_reply(struct rpc *rpc, const void *reply)
{
    assert(reply || rpc->method->kind != METHOD_UNARY);
    rpc->code = RPC_OK;
    rpc->reply = reply;
    rpc->finish(rpc);
}

void rpc_fail(struct rpc *rpc, enum rpc_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    rpc->message = arena_vprintf(&rpc->arena, format, arguments);
    va_end(arguments);
    rpc->code = code;
    rpc->finish(rpc);
}

void rpc_fail_late(struct rpc *rpc)
{
    rpc_fail(rpc, RPC_DEADLINE_EXCEEDED, "the deadline passed before the request was complete");
}

void rpc_fail_unreadable(struct rpc *rpc, enum rpc_code code, const char *problem)
{
    rpc_pin(rpc);
    if (rpc->method && rpc->method->refuse)
        rpc->method->refuse(rpc, problem);
    else
        rpc_fail(rpc, code, "%s", problem);
}

size_t method_max_bytes(const struct method *method)
{
    enum access access = method ? method->access : ACCESS_GATEWAY;
    return access == ACCESS_OPEN    ? MAX_HEALTH_MESSAGE_BYTES
           : access == ACCESS_ADMIN ? MAX_ADMIN_MESSAGE_BYTES
                                    : MAX_MESSAGE_BYTES;
}

void rpc_fail_oversized(struct rpc *rpc)
{
    size_t most = method_max_bytes(rpc->method);
    rpc_fail_unreadable(rpc, RPC_RESOURCE_EXHAUSTED,
                        arena_printf(&rpc->arena, "the message is larger than %zu %s",
                                     most / (most < MIB ? KIB : MIB), most < MIB ? "KiB" : "MiB"));
}

bool rpc_gunzip(struct rpc *rpc, struct text *bytes, enum rpc_code code_if_broken)
{
    struct buffer plain = {.arena = &rpc->arena};
    bool is_whole = gunzip(*bytes, method_max_bytes(rpc->method), &plain);
    *bytes = buffer_text(&plain);
    if (plain.size > method_max_bytes(rpc->method))
        rpc_fail_oversized(rpc);
    else if (!is_whole)
        rpc_fail_unreadable(rpc, code_if_broken, "the message is not valid gzip");
    return is_whole && bytes->size <= method_max_bytes(rpc->method);
}

struct decision *rpc_new_decision(struct rpc *rpc, const Call *call, enum action action,
                                  void (*done)(struct decision *decision), void *context)
{
    struct decision *decision = decision_new(&rpc->engine->decider, &rpc->arena, call, action);
    decision->done = done;
    decision->context = context;
    decision->patience = &rpc->patience;
    decision->trace = rpc->trace;
    decision->is_shed = !rpc->is_admitted && engine_is_overloaded(rpc->engine);
    rpc->is_admitted = !decision->is_shed;
    assert(rpc->lease);
    return decision;
}

struct settling {
    struct settlement settlement;
    void (*done)(struct rpc *rpc, const Settled *reply);
};

static void finish_settling(struct settlement *settlement)
{
    struct rpc *rpc = settlement->context;
    engine_observe_settlement(rpc->engine, settlement);
    if (settlement->problem)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", settlement->problem);
    else if (settlement->failure)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s", settlement->failure);
    else
        CONTAINER_OF(settlement, struct settling, settlement)->done(rpc, &settlement->reply);
}

void rpc_settle(struct rpc *rpc, const Settlement *request,
                void (*done)(struct rpc *rpc, const Settled *reply))
{
    if (engine_sheds(rpc->engine, 1)) {
        rpc_fail(rpc, RPC_UNAVAILABLE, OVERLOADED);
        return;
    }
    struct settling *settling = arena_alloc(&rpc->arena, sizeof *settling);
    *settling = (struct settling){{&rpc->engine->decider, &rpc->arena, request, finish_settling,
                                   rpc, .patience = &rpc->patience},
                                  done};
    settlement_start(&settling->settlement);
}
