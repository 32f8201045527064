/* The handlers of Envoy's two services. */
#pragma once

#include "rpc/exchange.h"

#define RATE_LIMIT_METHOD "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"

void envoy_should_rate_limit(struct rpc *rpc);
void envoy_refuse_rate_limit(struct rpc *rpc, const char *problem);
/* For a request to /json, which has that method. */
void envoy_begin_json(struct exchange *exchange);
void envoy_authorize(struct rpc *rpc);
void envoy_refuse_authorization(struct rpc *rpc, const char *problem);
