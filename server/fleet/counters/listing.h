/* Lists and drops the events in Valkey. */
#pragma once

#include "fleet/membership/fleet.h"

/* As a store's list_events and drop_events. */
const char *listing_scan(struct listing *listing, struct blocking *valkey, uint64_t steady_ms);
const char *listing_drop(struct blocking *valkey, const struct counter_key *keys, size_t count);
