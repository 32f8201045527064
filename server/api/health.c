/* grpc.health.v1.Health */
#include "api/handlers.h"

#include "api/methods.h"

#include <grpc/health.pb-c.h>

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

static Grpc__Health__V1__HealthCheckResponse *status_of(struct rpc *rpc, struct text service)
{
    struct text *names;
    bool is_known =
        !service.size || text_is(service, "ratelimit"); /* as envoyproxy/ratelimit has it */
    for (size_t i = served_services(&rpc->arena, &names); i-- > 0;)
        is_known |= text_equal(names[i], service);
    Grpc__Health__V1__HealthCheckResponse *reply =
        message_new(&rpc->arena, &grpc__health__v1__health_check_response__descriptor);
    reply->status = !is_known                           ? STATUS(SERVICE_UNKNOWN)
                    : rpc->engine->service->is_stopping ? STATUS(NOT_SERVING)
                                                        : STATUS(SERVING);
    return reply;
}

void health_check(struct rpc *rpc)
{
    struct text service =
        from_wire(((Grpc__Health__V1__HealthCheckRequest *)rpc->request)->service);
    const Grpc__Health__V1__HealthCheckResponse *reply = status_of(rpc, service);
    if (reply->status == STATUS(SERVICE_UNKNOWN))
        rpc_fail(rpc, RPC_NOT_FOUND, "unknown service %s", quoted(&rpc->arena, service));
    else
        rpc_reply(rpc, reply);
}

static void send_status(struct rpc *rpc)
{
    rpc_send(
        rpc,
        status_of(rpc, from_wire(((Grpc__Health__V1__HealthCheckRequest *)rpc->request)->service)));
}

static void end_watch(struct rpc *rpc)
{
    send_status(rpc);
    rpc_fail(rpc, RPC_UNAVAILABLE, "the server is stopping");
}

void health_watch(struct rpc *rpc)
{
    send_status(rpc);
    rpc->interrupt = end_watch;
    rpc_unpin(rpc);
}

void health_list(struct rpc *rpc)
{
    Grpc__Health__V1__HealthListResponse reply = GRPC__HEALTH__V1__HEALTH_LIST_RESPONSE__INIT;
    struct text *names;
    size_t count = served_services(&rpc->arena, &names);
    for (size_t i = 0; i <= count; i++) {
        Grpc__Health__V1__HealthListResponse__StatusesEntry *entry =
            MESSAGE_ADD(&rpc->arena, &reply, statuses,
                        grpc__health__v1__health_list_response__statuses_entry__descriptor);
        entry->key = to_wire(i < count ? names[i] : TEXT(""));
        entry->value = status_of(rpc, from_wire(entry->key));
    }
    rpc_reply(rpc, &reply);
}
