/* Notices when Valkey has lost writes, and puts back what this replica remembers before any decides
 * on it.
 *
 * With each heartbeat, a replica writes a beacon into each partition, which says up to when Valkey
 * has all that the replica has seen. Valkey only ever loses its latest writes. So after a new
 * connection, or if the beacon is not the last one, the replica writes again each value that is
 * newer than the beacon that it finds. The partition is verified once every other replica has
 * renewed its beacon too, or has stayed silent for too long. For one thread, which may wait. */
#pragma once

#include "fleet/counters/commit.h"
#include "fleet/membership/roster.h"

#define HEARTBEAT_MS 50
#define BUSY_HEARTBEAT_MS 2
#define BEACON_BYTES 25

struct partition_recovery {
    enum {
        RECOVERY_RESTORING,
        RECOVERY_AWAITING_PEERS,
        RECOVERY_DONE,
    } stage;
    uint64_t connected_at_ns; /* of the connection that it is for */
    uint64_t begun_ns;
    uint64_t complete_until_ms; /* by the beacon that it found */
    bool may_join_era;          /* it has just started, and has yet to look for running replicas */
    uint64_t beacon_number;
    char beacon[BEACON_BYTES]; /* as Valkey has it */
    size_t beacon_size;

    struct awaited_peer {
        uint64_t id;
        uint64_t beacon_hash; /* 0 until it is read */
        uint64_t changed_ns;
    } * peers;
    size_t peer_count;
};

struct recovery {
    struct fleet *fleet;
    struct blocking *valkey;
    struct committer committer;
    struct script script;
    struct partition_recovery partitions[LANE_COUNT];
    /* The pass through what this replica remembers. */
    uint64_t restoring; /* a bit for each partition that it is for */
    size_t next_shard;
};

/* From here on, the fleet's sessions use only what it has verified. */
void recovery_open(struct recovery *recovery, struct fleet *fleet, struct blocking *valkey,
                   const struct roster *roster);
void recovery_close(struct recovery *recovery);

/* Call after each of the roster's heartbeats, on the same connections. Returns whether it has work
 * under way, and should be called again soon. */
bool recovery_run(struct recovery *recovery, const struct roster *roster);
