/* The Settles of one receipt that were answered in doubt, and are yet to run on the true one. */
#pragma once

#include "decide/settlement.h"

/* Adds one, and drops those that it makes needless. Empty if there is no room for it. */
struct text deferral_add(struct arena *arena, struct text deferred, const Settlement *request);
/* The oldest, without its receipt. NULL after the last. */
const Settlement *deferral_take(struct arena *arena, struct text *rest);
