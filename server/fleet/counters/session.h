/* The fleet as a store. Each session runs a dispatcher, on its caller's loop or on one of its own.
 */
#pragma once

#include "fleet/membership/fleet.h"

/* Makes the fleet's store ready for sessions. Opening one on a loop runs that until it has
 * connected, or failed to. */
struct store *fleet_store(struct fleet *fleet);
