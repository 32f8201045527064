/* One exchange with Valkey, for many calls: they run in order on the states that are believed, and
 * what they make of those is committed if the belief was right.
 *
 * Calls that share a cell form a group, which succeeds or is tried again as a whole. A group that
 * spans a cluster's lanes cannot be swapped at once, so one batch holds its keys and the next
 * writes them. */
#pragma once

#include "base/map.h"
#include "fleet/counters/fallback.h"

#include <sys/queue.h>

/* A transaction, from its submission until it is done. */
struct pending {
    TAILQ_ENTRY(pending) link;
    struct transaction *transaction;
    uint64_t arrived_ms; /* in Valkey's time */
    uint64_t arrived_ns;
    uint64_t due_ns; /* it has to be answered by then */

    struct batch *batch;    /* NULL unless it is in flight */
    size_t place;           /* among that one's calls */
    struct entry **entries; /* by cell */
    struct cell_change *changes;

    bool was_tried;
    bool may_have_turn;
    /* If a try was written only in part: by cell, what those that are no counters held before, or
     * the slot that it took. */
    struct undo {
        bool is_due;
        struct state state;
        uint64_t slot_id;
    } * undos;
    struct arena arena;
};

/* What one call has done to a cell of totals, or a payment to one of slots. */
struct cell_change {
    struct cell_change *next; /* of the same call */
    struct entry *entry;
    struct state before;
    struct state after;
    bool stands;                 /* its call has been answered from this batch */
    const struct entry *receipt; /* if not NULL, it stands if that is written */
};

/* The charge of a Settle that has left its batch. It stands if its receipt is written. */
struct tied_charge {
    struct entry *entry;
    const struct entry *receipt;
    int64_t amount;
};

/* The slot of a call that has left its batch. */
struct lost_slot {
    struct entry *entry;
    struct slot slot;
};

/* The pages of a value that a reading fetches. Those before them are taken to be as known. */
struct page_range {
    size_t first;
    size_t end;
};

/* A cell in a batch. */
struct entry {
    struct text name;
    struct cell cell; /* its key, class and terms */
    struct rate rate;
    struct state known;  /* the value that Valkey is believed to have */
    struct state state;  /* the cell, after the calls so far */
    struct buffer bytes; /* of `state`, once it has changed */
    size_t kept_bytes;   /* of those that it had at first */
    double version;
    struct state made; /* the value to write, if any */
    const struct pending *first_editor;
    int64_t unanswered_charge; /* by the calls that have not been answered from this batch */

    struct page_range missing; /* if not empty, Valkey has a newer value than can be made out */
    bool has_lost_pages;       /* in Valkey, so all have to be written */
    bool is_fresh;             /* the last batch read it */
    bool is_held;              /* and holds it */
    bool is_deferred;          /* a call that waits for a later batch needs it */
    bool is_changed;
    bool is_written;
    struct entry *parent; /* towards its group's root; NULL until a call runs on it */
    struct group *group;
    struct entry *next;              /* in its group */
    size_t part;                     /* its group's place in its commit */
    struct restoration *restoration; /* see restoration.h */
};

struct group {
    struct group *next;
    struct entry *entries;
    bool has_edits;
    bool has_unread; /* a cell, or a call, that the last batch did not cover */
    bool has_unheld;
    bool has_retries;
    bool has_pages;
    bool lacks_pages;
    bool may_have_turn;

    bool is_only_read;
    uint64_t partitions; /* a bit for each */
    size_t part_count;   /* one for each commit that it is in */
    size_t unanswered_count;
    size_t done_count;
    size_t held_count;
    bool is_blocked;
};

/* Zeroed, it is empty. Set `now` and `least_version` before the first admission. */
struct batch {
    LIST_ENTRY(batch) link;
    struct arena arena;
    struct instant now;
    double least_version;
    uint64_t begun_ns;

    struct pending **calls; /* NULL where one has left */
    size_t call_count;
    struct map by_key;
    struct entry **entries; /* those that a call has run on */
    size_t entry_count;
    size_t weight; /* about a unit for each cell, and more for long ones */
    struct group *groups;
    struct cell_change **changes;
    size_t change_count;
    struct lost_slot *lost_slots;
    size_t lost_slot_count;
    struct tied_charge *tied_charges;
    size_t tied_charge_count;

    struct commit *commits;
    size_t unanswered_count;
    uint64_t doubted_partitions; /* their beacon was missing */
};

/* Runs the call, unless it has to wait for a later batch. */
void batch_admit(struct batch *batch, struct fleet *fleet, struct pending *call);
/* Adds a value that is to be written as it is, unless Valkey has a newer one. It copies the bytes.
 */
void batch_add_known(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value);
/* Adds a value that is to be swapped from `known`, in one group with `beside` unless that is NULL.
 * It copies the bytes. */
struct entry *batch_add_swap(struct batch *batch, const struct cell *cell, struct state known,
                             struct state made, struct entry *beside);
/* After the last admission. */
void batch_make_groups(struct batch *batch);

/* The last batch's reading already is its calls' answer. */
bool group_needs_no_commit(const struct group *group);
bool group_is_done(const struct batch *batch, const struct group *group);

static inline struct group *group_of(const struct pending *call)
{
    return call->entries[0]->group;
}

/* Takes a call out of its batch. Unless its charges stand, they are given back if they are written.
 */
void batch_release(struct pending *call, bool do_charges_stand);
/* The same for a Settle that will run again on its true receipt, and find there whether it has been
 * charged. */
void batch_release_with_receipt(struct pending *call);
/* For a call that leaves before its batch is answered, and whose charges are not to stand. Its
 * slots are given back too. */
void batch_abandon(struct pending *call);
/* Takes out a call whose group was answered, but is not done, to run again in `next`. */
void batch_carry_over(struct batch *next, struct pending *call);
/* Once all is answered. What has to be given back goes on the backlogs. */
void batch_free(struct batch *batch, struct fallback *fallback);
