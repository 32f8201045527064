#include "limit/calendar.h"

#include "base/memory.h"
#include "base/timestamp.h"

static const int64_t day_ms = DAY_MS;

static size_t offset_at(const struct zone *zone, int64_t time_ms)
{
    size_t low = 0;
    for (size_t high = zone->count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (zone->offsets[middle].from_ms <= time_ms)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* The first moment of a local day. A clock change may skip its midnight or repeat it. */
static int64_t day_start_ms(const struct zone *zone, int64_t day)
{
    int64_t midnight_ms = day * day_ms;
    if (!zone)
        return midnight_ms;
    for (size_t i = offset_at(zone, midnight_ms - day_ms);; i++) {
        int64_t start_ms = midnight_ms - zone->offsets[i].offset_ms;
        if (i + 1 == zone->count || start_ms < zone->offsets[i + 1].from_ms)
            return MAX(start_ms, zone->offsets[i].from_ms);
    }
}

/* As days_before_month() counts them. */
static int64_t month_of_day(int64_t day)
{
    int64_t month = 1970 * 12LL + day * 4800 / 146097 + 1; /* at most two too late */
    while (days_before_month(month) > day)
        month--;
    return month;
}

static int64_t months_in(const struct rate *rate)
{
    return rate->calendar == CALENDAR_YEAR ? 12 : 1;
}

/* `into_ms` into the month, or at that time on its last day if it is too short. */
static int64_t anniversary_ms(int64_t month, int64_t into_ms)
{
    int64_t day =
        MIN(days_before_month(month) + into_ms / day_ms, days_before_month(month + 1) - 1);
    return day * day_ms + into_ms % day_ms;
}

static struct span billing_window(const struct rate *rate, int64_t wall_ms)
{
    int64_t anchor_month = month_of_day((int64_t)rate->anchor_ms / day_ms), step = months_in(rate);
    int64_t into_ms = (int64_t)rate->anchor_ms - days_before_month(anchor_month) * day_ms;
    int64_t month = month_of_day(wall_ms / day_ms);
    month -= (month - anchor_month % step) % step;
    int64_t boundary_ms = anniversary_ms(month, into_ms);
    if (boundary_ms > wall_ms)
        return (struct span){(uint64_t)MAX(anniversary_ms(month - step, into_ms), 0),
                             (uint64_t)boundary_ms};
    return (struct span){(uint64_t)MAX(boundary_ms, 0),
                         (uint64_t)anniversary_ms(month + step, into_ms)};
}

static struct span window_of_day(const struct rate *rate, int64_t day)
{
    int64_t first = day;
    int64_t next = day + 1;
    if (rate->calendar == CALENDAR_WEEK) {
        first = day - (day + 3) % 7; /* day 0 was a Thursday */
        next = first + 7;
    } else if (rate->calendar >= CALENDAR_MONTH) {
        int64_t month = month_of_day(day);
        month -= month % months_in(rate);
        first = days_before_month(month);
        next = days_before_month(month + months_in(rate));
    }
    int64_t start_ms = day_start_ms(rate->zone, first);
    return (struct span){(uint64_t)MAX(start_ms, 0), (uint64_t)day_start_ms(rate->zone, next)};
}

struct span calendar_window(const struct rate *rate, uint64_t wall_ms)
{
    if (rate->calendar == CALENDAR_NONE) {
        uint64_t start_ms = wall_ms - wall_ms % rate->period_ms;
        return (struct span){start_ms, start_ms + rate->period_ms};
    }
    if (rate->anchor_ms)
        return billing_window(rate, (int64_t)wall_ms);
    int64_t local_ms = (int64_t)wall_ms;
    if (rate->zone)
        local_ms += rate->zone->offsets[offset_at(rate->zone, local_ms)].offset_ms;
    int64_t day = (local_ms + day_ms) / day_ms - 1;
    struct span window = window_of_day(rate, day);
    /* A clock that goes back across midnight does not bring yesterday back. */
    return wall_ms < window.end_ms ? window : window_of_day(rate, day + 1);
}

const struct zone *zone_near(struct arena *arena, const struct zone *zone, uint64_t wall_ms)
{
    if (!zone)
        return NULL;
    const int64_t year_ms = 367 * day_ms;
    size_t first = offset_at(zone, (int64_t)wall_ms - year_ms);
    size_t count = offset_at(zone, (int64_t)wall_ms + year_ms) + 1 - first;
    struct zone *near = ARENA_NEW(arena, struct zone, 1);
    *near = (struct zone){ARENA_NEW(arena, struct zone_offset, count), count};
    memcpy(near->offsets, zone->offsets + first, count * sizeof *near->offsets);
    return near;
}
