/* What a gateway reports when a request has ended: its receipt, and the back end's Ration-Cost. */
#pragma once

#include "rpc/exchange.h"

/* With no cost that can be read, it only frees the slots. */
const Settlement *request_end_read(struct arena *arena, struct text receipt, struct text cost);

/* The same from the headers Ration-Receipt and Ration-Cost. */
void request_end_handle(struct exchange *exchange);
