/* Finds the page or method that an HTTP/1.1 request names, and checks its access. */
#pragma once

#include "rpc/exchange.h"

/* Call when the headers are in. If it has not answered, read the body and call exchange_run. */
void router_begin(struct exchange *exchange);
