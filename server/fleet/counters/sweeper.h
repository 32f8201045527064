/* Deletes expired counters from Valkey, whose hashes cannot expire single fields in every version.
 */
#pragma once

#include "fleet/counters/value.h"

struct sweeper {
    struct script script;
    unsigned next_lanes[AREA_COUNT];
    uint64_t cursors[HASH_COUNT];
    _Atomic uint64_t lapsed_receipts; /* for any thread */
};

void sweeper_init(struct sweeper *sweeper);

/* Looks at a few values, and goes on for as long as that pays. */
void sweeper_run(struct sweeper *sweeper, const struct fleet *fleet, struct blocking *valkey);
/* Goes through all counters. Adds to `*count`, and returns why it failed, or NULL. */
const char *sweeper_purge(const struct fleet *fleet, struct blocking *valkey,
                          const struct purge *purge, uint64_t *count);
