/* Time zone files, as RFC 9636 defines them. The C library reads them only through the TZ variable,
 * which no thread may change while others run. */
#pragma once

#include "limit/calendar.h"

/* The zone's offsets from 1970 to 2200. NULL if it is no such file, or counts leap seconds. */
struct zone *tzif_read(struct arena *arena, struct text file);
