/* What one counter of a recorded limit has used in each window that is not yet archived. Pure. */
#pragma once

#include "limit/algorithm.h"

struct total {
    struct span window;
    uint64_t opened_ms; /* with the window's start, it names the total */
    /* Signed, so that changes to them add up in any order. */
    int64_t used;
    int64_t prepaid;
    int64_t beyond;      /* what went past the N of its time, and no balance paid */
    uint64_t unrecorded; /* what its counter had used when recording began */
    int64_t open_receipts;
    uint64_t open_until_ms; /* by then, those have lapsed */
    uint64_t included;
    bool is_unlimited;
    bool has_ended; /* it never changes again */
    bool is_new;    /* it was not in the state that was read */
};

struct totals {
    struct text subject; /* whose they are, since a key does not say; see decide/subject.h */
    struct total *items; /* the oldest first; there is room for one more */
    size_t count;
};

/* It borrows from the state. */
struct totals totals_read(struct arena *arena, struct state state);
struct edit totals_write(struct arena *arena, const struct totals *totals);

/* The one that a charge goes to now. It opens one if need be, and follows a changed anchor unless
 * it `keeps_window`. */
struct total *totals_running(struct totals *totals, const struct rate *rate, uint64_t wall_ms,
                             bool keeps_window);
/* The one that a charge at that time went to. NULL if it has ended, or there is none. */
struct total *totals_at(const struct totals *totals, uint64_t wall_ms);

/* For an edit of `before` that a merge has made: has it give back no more than was used and not
 * prepaid. Returns whether that changed it. */
bool totals_trim(struct arena *arena, struct state before, struct edit *edit);

/* The one of that name, or else the one of its window that has not ended. NULL if there is none. */
const struct total *totals_find(const struct totals *totals, uint64_t start_ms, uint64_t opened_ms);
/* Adds the amounts of `lost` to its window's total. If that has ended, or there is none, it opens
 * one like `lost`. */
void totals_restore(struct totals *totals, const struct total *lost);

/* Unsigned, since stored bytes may hold any number. */
static inline void amount_add(int64_t *sum, int64_t amount, int sign)
{
    *sum = (int64_t)((uint64_t)*sum + (uint64_t)amount * (uint64_t)sign);
}

/* Whether no call can change it any more. */
static inline bool total_is_over(const struct total *total, uint64_t wall_ms)
{
    return wall_ms >= total->window.end_ms &&
           (total->open_receipts <= 0 || wall_ms >= total->open_until_ms);
}
