/* The handlers that the table of gateway methods names. */
#pragma once

#include "rpc/rpc.h"

void limiter_check(struct rpc *rpc);
void limiter_consume(struct rpc *rpc);
void limiter_consume_batch(struct rpc *rpc);
void limiter_charge(struct rpc *rpc);
void limiter_refund(struct rpc *rpc);

void envoy_should_rate_limit(struct rpc *rpc);
void envoy_refuse_rate_limit(struct rpc *rpc, const char *problem);
void envoy_authorize(struct rpc *rpc);
void envoy_refuse_authorization(struct rpc *rpc, const char *problem);

void health_check(struct rpc *rpc);
void health_list(struct rpc *rpc);
void health_watch(struct rpc *rpc);
void reflection_answer(struct rpc *rpc);

/* The services that health and reflection list, without repeats. */
size_t served_services(struct arena *arena, struct text **names);
