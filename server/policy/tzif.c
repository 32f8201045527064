#include "policy/tzif.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdlib.h>

#define HEADER_BYTES 44
#define FIRST_COUNT_AT 20
#define TYPE_BYTES 6
#define LAST_YEAR 2200
#define HOUR_SECONDS 3600L
#define DAY_SECONDS (24 * HOUR_SECONDS)

/* A header's counts, in their order. */
enum count {
    UT_FLAGS,
    STANDARD_FLAGS,
    LEAP_SECONDS,
    TIMES,
    TYPES,
    NAME_BYTES,
    COUNTS,
};

/* When the clock changes each year: Mmonth.week.weekday/time. */
struct yearly_change {
    uint64_t month, week, weekday;
    int64_t local_seconds;
};

static void add_offset(struct arena *arena, struct zone *zone, int64_t from_seconds,
                       int64_t offset_seconds)
{
    struct zone_offset next = {MAX(from_seconds, 0) * 1000, offset_seconds * 1000};
    struct zone_offset *last = zone->count ? &zone->offsets[zone->count - 1] : NULL;
    if (last && last->from_ms == next.from_ms)
        *last = next;
    else if (!last || (last->from_ms < next.from_ms && last->offset_ms != next.offset_ms))
        *ARENA_PUSH(arena, zone->offsets, zone->count) = next;
}

/* Consumes a header and the block of data that it announces. */
static bool take_block(struct text *rest, size_t time_bytes, size_t counts[COUNTS],
                       const char **block)
{
    if (rest->size < HEADER_BYTES || memcmp(rest->data, "TZif", 4) != 0)
        return false;
    for (size_t i = 0; i < COUNTS; i++)
        counts[i] =
            __builtin_bswap32((uint32_t)load_integer(rest->data + FIRST_COUNT_AT + 4 * i, 4));
    size_t size = HEADER_BYTES + counts[TIMES] * (time_bytes + 1) + counts[TYPES] * TYPE_BYTES +
                  counts[NAME_BYTES] + counts[STANDARD_FLAGS] + counts[UT_FLAGS];
    if (size > rest->size || !counts[TYPES] || counts[LEAP_SECONDS])
        return false;
    *block = rest->data + HEADER_BYTES;
    *rest = text_skip(*rest, size);
    return true;
}

static bool take_name(struct text *rest)
{
    return text_take_prefix(rest, "<") ? text_take_until(rest, '>').size
                                       : text_take_while(rest, LETTERS).size;
}

static bool take_number(struct text *rest, const char *before, uint64_t most, uint64_t *number)
{
    return text_take_prefix(rest, before) &&
           text_to_number(text_take_while(rest, DIGITS), number) && *number <= most;
}

/* [-]hours[:minutes[:seconds]]. It leaves `*seconds` alone if there is none. */
static bool take_time(struct text *rest, int64_t *seconds)
{
    int64_t sign = text_is(text_take_while(rest, "+-"), "-") ? -1 : 1;
    uint64_t hours, minutes = 0, more = 0;
    if (!take_number(rest, "", 167, &hours))
        return false;
    if (take_number(rest, ":", 59, &minutes))
        take_number(rest, ":", 59, &more);
    *seconds = sign * (int64_t)((hours * 60 + minutes) * 60 + more);
    return true;
}

static bool take_change(struct text *rest, struct yearly_change *change)
{
    change->local_seconds = 2 * HOUR_SECONDS;
    return take_number(rest, ",M", 12, &change->month) &&
           take_number(rest, ".", 5, &change->week) &&
           take_number(rest, ".", 6, &change->weekday) &&
           (!text_take_prefix(rest, "/") || take_time(rest, &change->local_seconds));
}

static int64_t local_seconds_of(const struct yearly_change *change, int64_t year)
{
    int64_t month = year * 12 + (int64_t)change->month - 1;
    int64_t first = days_before_month(month);
    int64_t weekday_of_first = (first + 4) % 7; /* day 0 was a Thursday */
    int64_t day = first + ((int64_t)change->weekday + 7 - weekday_of_first) % 7 +
                  7 * ((int64_t)change->week - 1);
    day -= day < days_before_month(month + 1) ? 0 : 7; /* the fifth week is the last */
    return day * DAY_SECONDS + change->local_seconds;
}

/* The footer gives the changes that follow the listed ones, such as CET-1CEST,M3.5.0,M10.5.0/3. Its
 * offsets count westwards. */
static void follow_rule(struct arena *arena, struct zone *zone, struct text rule,
                        int64_t after_seconds)
{
    int64_t west[2] = {0}; /* in standard time, and in summer time */
    struct yearly_change changes[2];
    if (!take_name(&rule) || !take_time(&rule, &west[0]) || !take_name(&rule))
        return;
    if (!take_time(&rule, &west[1]))
        west[1] = west[0] - HOUR_SECONDS;
    /* The other forms of a date serve only for summer time that never ends. */
    if (!take_change(&rule, &changes[0]) || !take_change(&rule, &changes[1]))
        return;
    size_t first = changes[0].month > changes[1].month;
    for (int64_t year = 1970; year < LAST_YEAR; year++) {
        for (size_t turn = 0; turn < 2; turn++) {
            size_t leaving = first ^ turn;
            int64_t at_seconds = local_seconds_of(&changes[leaving], year) + west[leaving];
            if (at_seconds > after_seconds)
                add_offset(arena, zone, at_seconds, -west[!leaving]);
        }
    }
}

static int32_t offset_of_type(const char *types, size_t type)
{
    return (int32_t)__builtin_bswap32((uint32_t)load_integer(types + type * TYPE_BYTES, 4));
}

struct zone *tzif_read(struct arena *arena, struct text file)
{
    size_t counts[COUNTS];
    const char *times;
    /* The first block is the same with 32-bit times, for older readers. */
    if (!take_block(&file, 4, counts, &times) || !take_block(&file, 8, counts, &times))
        return NULL;
    const char *indexes = times + 8 * counts[TIMES];
    const char *types = indexes + counts[TIMES];
    struct zone *zone = ARENA_NEW(arena, struct zone, 1);
    add_offset(arena, zone, 0, offset_of_type(types, 0));
    int64_t at_seconds = 0;
    for (size_t i = 0; i < counts[TIMES]; i++) {
        at_seconds = (int64_t)__builtin_bswap64(load_integer(times + 8 * i, 8));
        if ((unsigned char)indexes[i] >= counts[TYPES] ||
            at_seconds > (int64_t)(LAST_TIME_MS / SECOND_MS))
            return NULL;
        add_offset(arena, zone, at_seconds, offset_of_type(types, (unsigned char)indexes[i]));
    }
    follow_rule(arena, zone, text_trim(file), at_seconds);
    /* The calendar counts on this. */
    for (size_t i = 0; i < zone->count; i++)
        if (llabs(zone->offsets[i].offset_ms) >= (int64_t)DAY_MS)
            return NULL;
    return zone;
}
