/* The numbers of a limit, and the time at which they are applied. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct instant {
    uint64_t steady_ms; /* never steps; buckets and sliding windows run on it */
    uint64_t wall_ms;   /* Unix time; fixed windows and dates run on it */
};

enum calendar_unit {
    CALENDAR_NONE,
    CALENDAR_DAY,
    CALENDAR_WEEK,
    CALENDAR_MONTH,
    CALENDAR_YEAR,
};

struct rate {
    uint64_t count;     /* N; 0 forbids */
    uint64_t period_ms; /* for a month or year, the mean length of one */
    uint64_t capacity;  /* a bucket's burst, else N */
    enum calendar_unit calendar;
    bool is_unlimited;
    bool is_concurrent;      /* N is of slots, each held for the period at most */
    const struct zone *zone; /* NULL is UTC */
    uint64_t anchor_ms;      /* if not 0, months and years start on its day and time */
};
