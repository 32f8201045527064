/* The store in this process's memory. */
#pragma once

#include "store/counters.h"
#include "store/store.h"

struct local_store {
    struct store store;
    struct counters *counters;
    _Atomic uint64_t last_event_order;
    struct ring *ring; /* set by the caller; with none, it keeps nothing */
};

/* Both pointers must outlive it. */
void local_store_init(struct local_store *local, uint64_t max_bytes, const struct clock *clock,
                      const unsigned char *secret);
void local_store_free(struct local_store *local);

/* Journals the new state of one of the copies; see store/record.h. Call it under that one's lock.
 */
void local_store_keep_copy(const struct local_store *local, const struct counter_key *key,
                           const struct label *label, struct state state);
