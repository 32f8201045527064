/* The one record format of the ring and the journal: a counter's new state. docs/storage.md has
 * the layout. */
#pragma once

#include "base/buffer.h"
#include "store/counters.h"

/* Writes all of `state`. */
void record_write(struct buffer *out, const struct counter_key *key, const struct label *label,
                  struct state state);

/* Writes the change from `old`, of which only size and expiry are read, to `state`. */
void record_write_change(struct buffer *out, const struct counter_key *key,
                         const struct label *label, struct state old, size_t kept,
                         struct state state);

/* Applies the whole records at the start of `records`, and returns their size. Takes no locks. */
size_t record_replay(struct text records, struct counters *counters, uint64_t steady_ms);
