/* One exchange with Valkey, for all the calls that are waiting: they run in order on the states
 * that are believed, and what they make of those is committed if the belief was right.
 *
 * Calls that share a counter form a group, which succeeds or is tried again as a whole. A group
 * that spans lanes cannot be swapped at once, so one batch holds its keys and the next writes them.
 */
#pragma once

#include "base/map.h"
#include "fleet/counters/fallback.h"

/* A transaction, from its submission until it is done. */
struct pending {
    TAILQ_ENTRY(pending) link;
    struct transaction *transaction;
    uint64_t arrived_ms;     /* in Valkey's time */
    uint64_t waited_from_ns; /* on its session's clock of waiting */
    struct entry *entry;     /* any of its counters in the present batch; NULL if it is not in it */
    bool was_tried;
    bool may_have_turn;
    bool disowns_answer; /* it stored one, but not the charge that goes with it */
};

/* A counter in a batch. */
struct entry {
    struct text name;
    struct cell cell; /* its key, class and terms */
    struct rate rate;
    struct state known;  /* the value that Valkey is believed to have */
    struct state state;  /* the counter, after the calls so far */
    struct buffer bytes; /* of `state`, once it has changed */
    struct state made;   /* the value to write, if any */
    bool is_fresh;       /* the last batch read it */
    bool is_held;        /* and holds it */
    bool is_deferred;    /* a call that waits for a later batch needs it */
    bool is_changed;
    bool is_written;

    struct entry *parent; /* towards its group's root; NULL until a call runs on it */
    struct group *group;
    struct entry *next; /* in its group */
    size_t part;        /* its group's place in its commit */
};

struct group {
    struct group *next;
    struct entry *entries;
    bool has_edits;
    bool has_unread; /* a counter, or a call, that the last batch did not cover */
    bool has_unheld;
    bool has_retries;
    bool may_have_turn;

    size_t part_count; /* one for each commit that it is in */
    size_t unanswered_count;
    size_t done_count;
    size_t held_count;
    bool is_blocked;
    bool is_accepted; /* its calls were answered from this batch */
};

/* Zeroed, it is empty. */
struct batch {
    LIST_ENTRY(batch) link;
    struct arena arena;
    struct instant now;
    struct map by_key;
    struct entry **entries; /* those that a call has run on */
    size_t entry_count;
    size_t weight; /* about a unit for each counter, and more for long ones */
    struct group *groups;
    struct commit *commits;
    size_t unanswered_count;
};

/* Runs the call, unless it has to wait for a later batch. */
void batch_admit(struct batch *batch, struct fleet *fleet, struct pending *call);

/* After the last admission: makes the groups, then is told of each admitted call. */
void batch_make_groups(struct batch *batch);
void batch_count_in(const struct pending *call);

/* The last batch's reading already is its calls' answer. */
bool group_needs_no_commit(const struct group *group);
bool group_is_done(const struct group *group);

/* For a call whose group was written only in part. */
void batch_note_half_done(struct batch *batch, struct pending *call);
/* Readies a call whose group was answered, but is not done, to run again in `next`. */
void batch_carry_over(struct batch *next, struct pending *call);

/* Once all is answered. What was written for calls that were not answered from it goes on their
 * backlogs, to be given back. */
void batch_free(struct batch *batch, struct fallback *fallback);
