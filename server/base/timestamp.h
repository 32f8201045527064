/* Dates and times as text, in milliseconds since the Unix epoch. */
#pragma once

#include "base/arena.h"

#define NS_PER_MS 1000000L
#define SECOND_MS 1000ULL
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
/* The end of the year 9999. */
#define LAST_TIME_MS 253402300800000ULL

static inline uint64_t seconds_rounded_up(uint64_t time_ms)
{
    return (time_ms + SECOND_MS - 1) / SECOND_MS;
}

/* Days from 1970-01-01 to the first of a month, where month 0 is January of the year 0. */
int64_t days_before_month(int64_t month);

/* RFC 3339, or a bare date, which gives the end of that day in UTC. Returns what is wrong, or NULL.
 * The result is at least 1, so 0 can mean "never". */
const char *timestamp_parse(struct text text, uint64_t *time_ms);
/* The same, but a bare date gives its first instant. */
const char *timestamp_parse_start(struct text text, uint64_t *time_ms);

/* RFC 3339 in UTC, with milliseconds only if there are any. */
struct text timestamp_format(struct arena *arena, uint64_t time_ms);
