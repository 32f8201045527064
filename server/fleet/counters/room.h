/* Whether the fleet has room for a new value. Nothing else bounds how many values strangers and
 * owners bring, or how many answers there are, so a replica brings no more of those into Valkey
 * than it can remember itself. These are a store's methods. */
#pragma once

#include "fleet/membership/fleet.h"

struct store_memory room_describe(struct store *store);
enum sharing room_sharing(struct store *store, const struct label *label);
bool room_is_large_owner(struct store *store, const struct label *label);
const char *room_purge(struct fleet *fleet, struct blocking *valkey, const struct purge *purge,
                       uint64_t *count);
