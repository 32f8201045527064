/* The rate-limit service by the rules of envoyproxy/ratelimit: each descriptor is a decision of its
 * own, on the one counter that the configuration gives it. */
#pragma once

#include "rpc/rpc.h"

/* False if the request is for the policy. */
bool descriptors_take(struct rpc *rpc);
