/* The fleet's directory: a stream of changes in Valkey, which each replica merges into its own
 * registry. A replica whose place in the stream is gone reads it all again, and then appends
 * whatever it has that the stream lacks. So nothing that Valkey forgets is lost while one replica
 * has it.
 *
 * It is the account store of a replica. */
#pragma once

#include "fleet/membership/fleet.h"
#include "manage/account_store.h"
#include "valkey/stream.h"

struct account_sync {
    struct account_store store;
    struct fleet *fleet;
    struct script script;

    /* Under the registry's `writing`. */
    struct stream_position position;
    uint32_t reading; /* counts the readings from the start, and marks the records that each met */
    uint64_t change_count; /* in the stream */
    bool has_gaps;         /* the stream may lack records that this replica has */

    /* This replica's admin writers take turns, from `begin` to `commit`. */
    pthread_mutex_t admin_lock;
    struct blocking for_admin;
    uint64_t lock_token;
};

/* It may not move after this. */
void account_sync_open(struct account_sync *sync, struct fleet *fleet, struct registry *registry);
void account_sync_close(struct account_sync *sync);

/* Merges what is new, fills gaps, and compacts the stream when it is due. It leaves saving to the
 * caller. One thread, on its own connection. Returns what went wrong, or NULL. */
const char *account_sync_run(struct account_sync *sync, struct blocking *valkey);
