/* Puts a balance or a counter's totals back into a Valkey that has come back empty.
 *
 * For other values the newest version wins, which loses what a late replica knows once an early one
 * has charged on top of less. So here a companion says which old value the present one builds on,
 * and a replica that has a newer one adds the difference. */
#pragma once

#include "base/timestamp.h"
#include "fleet/counters/batch.h"

/* How long after Valkey came back that works. */
#define RESTORATION_MS (7 * DAY_MS)
/* A companion's label has this in place of a limit's tag. */
#define COMPANION_TAG 1

/* `value` is from before Valkey came back, at `born_ms`. */
void restoration_add(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value, uint64_t born_ms);
/* For an entry with a restoration, once its batch is answered. Adds another try, if it needs one.
 */
void restoration_retry(struct batch *next, const struct entry *entry);
