/* The one record format of the ring and the journal: a counter's new state. docs/storage.md has
 * the layout. */
#pragma once

#include "base/buffer.h"
#include "store/counters.h"

/* What the journal keeps. */
struct journaled {
    struct counters *counters;
    /* Of values whose true place is another store: their ledger and their events. It may be NULL.
     */
    struct counters *copies;
};

/* Both write all of `state`. */
void record_write(struct buffer *out, const struct counter_key *key, const struct label *label,
                  struct state state);
void record_write_copy(struct buffer *out, const struct counter_key *key, const struct label *label,
                       struct state state);

/* Writes the change from `old`, of which only size and expiry are read, to `state`. */
void record_write_change(struct buffer *out, const struct counter_key *key,
                         const struct label *label, struct state old, size_t kept,
                         struct state state);

/* Writes all that one shard's copies keep. The caller locks it. */
void record_write_copies(struct buffer *out, const struct shard *shard);

/* Applies the whole records at the start of `records`, and returns their size. Takes no locks. */
size_t record_replay(struct text records, struct journaled into, uint64_t steady_ms);
