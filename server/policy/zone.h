/* Time zones from the system's tzdata. */
#pragma once

#include "base/arena.h"
#include "limit/calendar.h"

/* NULL if there is no such zone. */
struct zone *zone_load(struct arena *arena, struct text name);

/* `; did you mean "Europe/Berlin"?`, or "". */
const char *zone_hint(struct arena *arena, struct text name);
