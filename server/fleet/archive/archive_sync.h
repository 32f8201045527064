/* Keeps the replicas' archives alike. Each posts its index in Valkey, and sends a page of what it
 * has to another that lacks it: the leader to all, and the others to the leader. Valkey holds one
 * page for each replica at most, so a long history costs it no memory.
 *
 * If Valkey may have lost the statuses, nobody leads until each replica has posted again. */
#pragma once

#include "archive/archiver.h"
#include "fleet/membership/fleet.h"

struct archive_sync {
    struct archive_peers peers;
    struct fleet *fleet;
    uint64_t id;
    struct script script;
    struct blocking valkey;
    uint64_t paid_until_ms;
    uint64_t next_forgetting_ns;
    uint64_t era_ms;
    uint64_t doubted_ns; /* since then, Valkey has lost no status; 0 once all have posted again */
    uint64_t connected_at_ns;
};

/* It may not move after this. */
void archive_sync_open(struct archive_sync *sync, struct fleet *fleet, uint64_t replica_id);
void archive_sync_close(struct archive_sync *sync);

/* Once the archiver has stopped: gives up the lead and, if it owes nothing, says so. */
void archive_sync_leave(struct archive_sync *sync);
