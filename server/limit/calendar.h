/* Where fixed windows start and end. */
#pragma once

#include "limit/rate.h"

#include <stddef.h>

/* A time zone, as its offsets from UTC in order. The first one starts at 0. */
struct zone {
    struct zone_offset {
        int64_t from_ms;
        int64_t offset_ms;
    } * offsets;
    size_t count;
};

struct span {
    uint64_t start_ms;
    uint64_t end_ms;
};

/* The window that holds `wall_ms`. */
struct span calendar_window(const struct rate *rate, uint64_t wall_ms);
