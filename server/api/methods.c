/* Every method that gateways can call, over gRPC and, if it is unary, over Connect. */
#include "api/methods.h"

#include "api/handlers.h"
#include "envoy/envoy.h"

#include <envoy/auth.pb-c.h>
#include <envoy/ratelimit.pb-c.h>
#include <grpc/health.pb-c.h>
#include <grpc/reflection.pb-c.h>

#define LIMITER(name) TEXT_INIT("/ration.v1.RateLimiter/" name)
#define HEALTH(name) TEXT_INIT("/grpc.health.v1.Health/" name)
#define REFLECTION(version) \
    TEXT_INIT("/grpc.reflection." version ".ServerReflection/ServerReflectionInfo")

const struct method gateway_methods[] = {
    {LIMITER("Consume"), &ration__v1__call__descriptor, .handle = limiter_consume},
    {LIMITER("Check"), &ration__v1__call__descriptor, .handle = limiter_check},
    {LIMITER("ConsumeBatch"), &ration__v1__call_batch__descriptor, .handle = limiter_consume_batch},
    {LIMITER("Charge"), &ration__v1__call__descriptor, .handle = limiter_charge},
    {LIMITER("Refund"), &ration__v1__call__descriptor, .handle = limiter_refund},
    {LIMITER("Settle"), &ration__v1__settlement__descriptor, .handle = limiter_settle},
    {LIMITER("Stream"), &ration__v1__stream_request__descriptor, limiter_stream,
     .kind = METHOD_STREAMS_BOTH},

    /* Envoy fails open on errors, so these refuse instead. */
    {TEXT_INIT(RATE_LIMIT_METHOD), &envoy__service__ratelimit__v3__rate_limit_request__descriptor,
     envoy_should_rate_limit, .has_no_json = true, .refuse = envoy_refuse_rate_limit,
     .access = ACCESS_TRUSTED},
    {TEXT_INIT("/envoy.service.auth.v3.Authorization/Check"),
     &envoy__service__auth__v3__check_request__descriptor, envoy_authorize, .has_no_json = true,
     .refuse = envoy_refuse_authorization},

    {HEALTH("Check"), &grpc__health__v1__health_check_request__descriptor, health_check,
     .access = ACCESS_OPEN},
    {HEALTH("List"), &grpc__health__v1__health_list_request__descriptor, health_list,
     .access = ACCESS_OPEN},
    {HEALTH("Watch"), &grpc__health__v1__health_check_request__descriptor, health_watch,
     ACCESS_OPEN, .kind = METHOD_STREAMS_REPLIES},
    {REFLECTION("v1"), &grpc__reflection__v1__server_reflection_request__descriptor,
     reflection_answer, .kind = METHOD_STREAMS_BOTH},
    {REFLECTION("v1alpha"), &grpc__reflection__v1__server_reflection_request__descriptor,
     reflection_answer, .kind = METHOD_STREAMS_BOTH},
    {.handle = NULL},
};

size_t served_services(struct arena *arena, struct text **names)
{
    size_t count = 0;
    *names = NULL;
    for (const struct method *method = gateway_methods; method->handle; method++) {
        struct text path = text_skip(method->path, 1);
        struct text name = text_take_until(&path, '/');
        /* No proto describes the old name of reflection. */
        if ((!count || !text_equal((*names)[count - 1], name)) && !strstr(name.data, "v1alpha"))
            *ARENA_PUSH(arena, *names, count) = name;
    }
    return count;
}
