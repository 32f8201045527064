/* The fleet as a store. Each session sends batches to Valkey, one at a time, until each transaction
 * is committed, or has waited too long and falls back. */
#pragma once

#include "fleet/membership/fleet.h"

/* Makes the fleet's store ready for sessions. Opening one on a loop runs that until it has
 * connected, or failed to. */
struct store *fleet_store(struct fleet *fleet);
