/* The counts of the current minute, made from notes. For the activity thread. */
#pragma once

#include "observe/history.h"

#include "base/map.h"

/* Set `max_callers` and zero the rest. */
struct minute {
    size_t max_callers;
    struct arena arena;
    uint64_t number;
    struct map rows;
    struct map near; /* those of ROW_NEAR, which take no caller's room */

    struct counted_row *last_allowed_sums[ROW_OTHERS + 1];
    size_t refused_holders;
    size_t kept_refusals;
    struct history_entry *unsaved;
    size_t unsaved_count;
    size_t unsaved_room;
};

/* Counts notes and moves past them. It stops at one of another minute, for which this one has to be
 * saved and cleared. */
void minute_take_notes(struct minute *minute, struct text *notes);
/* For calls that a feed had no room to note. */
void minute_add_others(struct minute *minute, uint64_t allowed, uint64_t refused);

void minute_mark_saved(struct minute *minute);
void minute_clear(struct minute *minute);
