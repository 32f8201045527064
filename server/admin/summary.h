/* Activity in brief, however many rows it has: sums by step, the latest refusals, and the last
 * call. */
#pragma once

#include "admin/activity.h"

/* Set the first four, and zero the rest. */
struct activity_summary {
    struct arena *arena;
    uint64_t from_ms;
    uint64_t step_ms;
    size_t most_refusals;

    struct buffer *refusals; /* encoded, in a ring */
    size_t refusal_count;    /* of all that it was given */
    struct buffer last;
    uint64_t last_ms;
};

/* In time order. */
void activity_summary_add(struct activity_summary *summary, const ActivityRow *row,
                          Ration__V1__Activity *reply);
void activity_summary_finish(const struct activity_summary *summary, Ration__V1__Activity *reply);
