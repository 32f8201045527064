/* Where fixed windows start and end. */
#pragma once

#include "base/arena.h"
#include "limit/rate.h"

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

/* Whether the anchor has changed to that of a new subscription, since a window started. */
static inline bool calendar_restarts(const struct rate *rate, uint64_t start_ms, uint64_t wall_ms)
{
    return rate->anchor_ms > start_ms && rate->anchor_ms <= wall_ms;
}

/* A copy that is right for the windows around `wall_ms`. NULL for NULL. */
const struct zone *zone_near(struct arena *arena, const struct zone *zone, uint64_t wall_ms);
