/* Who was allowed and refused, by minute. A deciding thread only notes each call in a buffer; a
 * thread of its own counts them and writes the history. */
#pragma once

#include "decide/decision.h"
#include "observe/history.h"
#include "store/clock.h"

struct activity;
struct activity_feed;

/* Under a small cap on memory, it counts fewer callers one by one. NULL after logging why not. */
struct activity *activity_start(const char *folder, const struct clock *clock,
                                uint64_t max_disk_bytes, uint64_t max_memory_bytes);
/* Writes what is left, after the last call. */
void activity_stop(struct activity *activity);

/* Is told of the rows that are saved from now on. */
typedef void activity_listener(void *context, const struct history_entry *entries, size_t count);
void activity_listen(struct activity *activity, activity_listener *listener, void *context);
/* Adds rows that were counted elsewhere, with a note of how far they have been read. Both return
 * LMDB's error. */
int activity_merge(struct activity *activity, struct history_entry *entries, size_t count,
                   struct text bookmark);
int activity_read_bookmark(struct activity *activity, struct buffer *out);

/* For one deciding thread. It lasts as long as the activity. */
struct activity_feed *activity_add_feed(struct activity *activity);
void activity_note(struct activity_feed *feed, const struct decision *decision);
/* What a holder's call or Settle has spent of its org's budgets. */
struct spending {
    struct text holder;
    struct text org;
    uint64_t wall_ms;
    const struct match *matches;
    size_t match_count;
};

void activity_note_spending(struct activity_feed *feed, const struct spending *spending);
/* Makes what was noted visible. */
void activity_hand_over(struct activity_feed *feed);

/* Never waits. */
struct history_reach activity_reach(const struct activity *activity);
/* Scans the history, with every call that was handed over in it. Returns LMDB's error. */
int activity_scan(struct activity *activity, const struct history_query *query);
int activity_read_last_use(struct activity *activity, struct text holder, struct text key_id,
                           uint64_t *time_ms);
int activity_read_outages(struct activity *activity, struct arena *arena, uint64_t from_ms,
                          Ration__V1__Activity *reply);
