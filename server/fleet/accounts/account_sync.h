/* The fleet's directory: a stream of changes in Valkey, which each replica merges into its own
 * registry. A replica whose place in the stream is gone reads it all again, and then appends
 * whatever it has that the stream lacks. So nothing that Valkey forgets is lost while one replica
 * has it.
 *
 * Each function takes the calling thread's own connection, and returns what went wrong or NULL. */
#pragma once

#include "fleet/membership/fleet.h"
#include "manage/change.h"
#include "valkey/stream.h"

struct account_sync {
    /* Given by the caller. */
    struct fleet *fleet;
    struct registry *registry;
    pthread_mutex_t *control; /* guards the registry, and what follows */
    void (*quiesce)(void *context);
    void *context;

    struct script script;
    struct stream_position position;
    uint32_t reading; /* counts the readings from the start, and marks the records that each met */
    uint32_t made_up_for;  /* the last reading whose gaps were filled */
    uint64_t change_count; /* in the stream */
};

void account_sync_init(struct account_sync *sync);

/* Merges what is new, fills gaps, and compacts the stream when it is due. One thread at a time. */
const char *account_sync_run(struct account_sync *sync, struct blocking *valkey);

/* One writer in the fleet at a time: takes the lock, then `control`, and catches up. What that
 * replaces is added to `retired`. With a problem, it holds neither. */
const char *account_sync_lock(struct account_sync *sync, struct blocking *valkey, uint64_t *token,
                              struct buffer *retired);
/* Ends the change in place of change_commit, and gives up the lock but not `control`. */
const char *account_sync_commit(struct account_sync *sync, struct blocking *valkey, uint64_t token,
                                struct change *change, struct buffer *retired);
