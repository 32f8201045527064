/* The thread that fills the archive from the outboxes, ends totals, and trims. Where several
 * servers share a store, one of them leads: it alone takes from the outboxes, and the others copy
 * from it. */
#pragma once

#include "archive/archive.h"
#include "base/periodic.h"
#include "store/store.h"

/* How one archive stands among the others. Times are the store's. */
struct archive_standing {
    bool is_away;   /* nothing is known of them just now */
    bool is_leader; /* and it has all that they have */
    bool is_copied; /* another has all that it has, or there is no other */
    bool is_busy;   /* pages are under way */
    int error;      /* of this copy, in taking a page */
    uint64_t
        complete_until_ms;  /* steady; the leader had collected that far, and it has all of it */
    uint64_t paid_until_ms; /* wall; no server owes a charge from before this */
};

/* The seam to the other servers. For the archiver's thread, but for `now`. */
struct archive_peers {
    struct instant (*now)(const struct archive_peers *peers);
    struct archive_standing (*exchange)(struct archive_peers *peers, struct archive *archive,
                                        uint64_t collected_until_ms, bool may_lead);
};

struct archiver {
    /* Given by the caller, who opens the archive and zeroes the rest. */
    struct archive archive;
    struct store *store;
    struct registry *registry;
    struct archive_peers *peers; /* NULL for a single server */

    /* For any thread. */
    _Atomic uint64_t paid_until_ms;
    _Atomic uint64_t
        final_event_id; /* while it leads: the last whose id no other leader would change; else 0 */
    _Atomic int error;  /* of its last use of the disk */

    struct periodic periodic;
    struct store_session *session;
    uint64_t collected_until_ms;
    struct arena taken_arena;
    struct counter_key *taken; /* archived, but still in the store's outbox */
    size_t taken_count;
    uint64_t taken_at_ms;
    size_t next_shard;
    uint64_t next_chores_ms;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t changed;
    uint64_t complete_until_ms;
    uint64_t wanted_until_ms;
    bool is_away;
    bool is_stopped;
};

/* Logs why it failed. */
bool archiver_start(struct archiver *archiver);
/* Whether or not it has started. */
void archiver_stop(struct archiver *archiver);

/* Waits until the archive has all that has been stored so far, anywhere. False if it cannot just
 * now. */
bool archiver_catch_up(struct archiver *archiver);
