/* The handlers of Envoy's two services. */
#pragma once

#include "rpc/rpc.h"

void envoy_should_rate_limit(struct rpc *rpc);
void envoy_refuse_rate_limit(struct rpc *rpc, const char *problem);
void envoy_authorize(struct rpc *rpc);
void envoy_refuse_authorization(struct rpc *rpc, const char *problem);
