/* Unary RPCs over HTTP/1.1, by the Connect protocol. */
#pragma once

#include "rpc/exchange.h"

/* For an exchange whose RPC has its method: answers, or sets its `handle`. */
void connect_begin(struct exchange *exchange);
/* The `finish` of an exchange's RPC. */
void connect_finish(struct rpc *rpc);
