/* Scans of Valkey's hashes: the outbox of events, and the balances. */
#pragma once

#include "fleet/membership/fleet.h"

/* As a store's list_events and drop_events. */
const char *listing_scan(struct listing *listing, struct blocking *valkey, uint64_t steady_ms);
const char *listing_drop(struct blocking *valkey, const struct counter_key *keys, size_t count);

/* Zeroed, it is at the start. */
struct ledger_cursor {
    unsigned lane;
    uint64_t place;
};

/* Remembers the next few balances, round and round. Otherwise a replica that has not charged one
 * would take all its grants for unspent while Valkey is away. */
void listing_follow_balances(struct ledger_cursor *cursor, struct fleet *fleet,
                             struct blocking *valkey);
