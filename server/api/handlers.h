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
/* Counts it, and makes room for it in the reply. */
void limiter_note_decision(struct rpc *rpc, const struct decision *decision);
/* Why these are too much for one request, or NULL. */
const char *limiter_check_count(struct arena *arena, size_t count);
const char *limiter_check_work(struct rpc *rpc, Call *const *calls, size_t count);

void health_check(struct rpc *rpc);
void health_list(struct rpc *rpc);
void health_watch(struct rpc *rpc);
void reflection_answer(struct rpc *rpc);
