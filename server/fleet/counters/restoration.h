/* Puts a balance or a counter's totals back into Valkey.
 *
 * For other values the newest version wins, which loses what a late replica knows once an early one
 * has charged on top of less. These are joined with what Valkey has instead; see lineage.h. */
#pragma once

#include "fleet/counters/batch.h"
#include "fleet/counters/lineage.h"

/* The batch needs its `least_version`. */
void restoration_add(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value);
/* For an entry with a restoration, once its batch is answered. Adds another try, if it needs one.
 */
void restoration_conclude(struct batch *next, const struct entry *entry);
