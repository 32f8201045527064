/* Lists the records or the events in Valkey. */
#pragma once

#include "fleet/membership/fleet.h"

/* As store_list. */
const char *listing_scan(struct listing *listing, struct blocking *valkey, uint64_t steady_ms);
