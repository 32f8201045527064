/* The cells as this replica last saw them, without asking Valkey. These are a store's methods. */
#pragma once

#include "fleet/membership/fleet.h"

bool seen_knows(struct store_session *session, const struct cell *cell);
struct state seen_peek(struct store_session *session, const struct cell *cell, struct arena *arena);
void seen_visit_ledger(struct store *store, size_t shard_number, table_visit_fn *visit,
                       void *context);
