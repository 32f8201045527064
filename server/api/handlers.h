/* The handlers of ration.v1.RateLimiter, and of gRPC's own services. */
#pragma once

#include "rpc/rpc.h"

void limiter_check(struct rpc *rpc);
void limiter_consume(struct rpc *rpc);
void limiter_consume_batch(struct rpc *rpc);
void limiter_charge(struct rpc *rpc);
void limiter_refund(struct rpc *rpc);
void limiter_settle(struct rpc *rpc);
void limiter_stream(struct rpc *rpc);
/* Why these are too much for one request, or NULL. */
const char *limiter_check_work(struct rpc *rpc, Call *const *calls, size_t count);

void health_check(struct rpc *rpc);
void health_list(struct rpc *rpc);
void health_watch(struct rpc *rpc);
void reflection_answer(struct rpc *rpc);
