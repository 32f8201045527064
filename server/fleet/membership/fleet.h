/* What the threads of one replica know of the fleet. Times in ns are uv_hrtime()'s. */
#pragma once

#include "base/memory.h"
#include "store/local.h"
#include "valkey/blocking.h"

#include <stdatomic.h>

#define DIRECTORY_KEY TEXT("directory")
#define ROSTER_KEY TEXT("roster")

#define MAX_ANNOUNCED_PURGES 8
#define USUAL_VALKEY_TIMEOUT_MS 150

struct fleet_settings {
    struct valkey_target *target;
    uint64_t timeout_ms;    /* how long Valkey may leave a call waiting */
    bool follows_deadlines; /* a call with a deadline waits for that instead */
    bool refuses_in_doubt;
    uint64_t max_cache_bytes;
    uint64_t max_queued_bytes; /* for each thread */
};

/* A part of Valkey that fails or goes back in time as a whole: a cluster's lane, or else all of it,
 * as the first lane. */
struct partition {
    /* The heartbeat that began then found nothing lost. Only connections that are older may use it.
     */
    _Atomic uint64_t verified_ns;
    _Atomic uint64_t doubted_ns; /* when a session last missed the beacon */
    _Atomic uint64_t beacon;     /* the number of the last one that Valkey confirmed */
    _Atomic uint64_t era_ms;     /* it has lost nothing since; see counters/lineage.h */
    atomic_bool is_away;
    atomic_bool is_full;
    /* The present or last time in which calls fell back. */
    _Atomic uint64_t outage_first_ns;
    _Atomic uint64_t outage_last_ns;
};

struct fleet {
    struct store store; /* its methods are those of counters/session.h */
    struct fleet_settings settings;
    struct local_store *local; /* holds the backlogs */
    struct counters *cache;    /* the values that it last saw */
    uint64_t replica_id;       /* 0 if it has no heartbeat, and so verifies nothing */

    _Atomic int64_t clock_offset_ns; /* Valkey's clock less clock_boot_ns() */
    _Atomic uint64_t steady_shift_ms;
    _Atomic unsigned replica_count;
    atomic_bool is_away; /* the roster, as the last heartbeat found */
    atomic_bool is_cluster;
    struct partition partitions[LANE_COUNT];

    /* Of its fullest node; 0 if it has no cap, or does not tell. */
    _Atomic int64_t valkey_used_bytes;
    _Atomic int64_t valkey_max_bytes;
    /* What the heartbeats carry. */
    atomic_bool has_overflow_elsewhere;
    atomic_bool do_policies_differ;
    pthread_mutex_t purges_lock;
    struct announced_purge {
        uint64_t at_ns; /* 0 for none */
        struct purge purge;
    } purges[MAX_ANNOUNCED_PURGES];
    size_t purge_count;

    _Atomic uint64_t fallback_count;
    _Atomic uint64_t last_fallback_ns;
    _Atomic uint64_t last_full_ns;
    _Atomic uint64_t last_overload_ns;
};

static inline struct fleet *fleet_of(struct store *store)
{
    return CONTAINER_OF(store, struct fleet, store);
}

/* Until fleet_set_clock, it runs on this machine's clock. The pointers must outlive it. */
void fleet_init(struct fleet *fleet, struct fleet_settings settings, struct local_store *local);
void fleet_free(struct fleet *fleet);

static inline unsigned partition_count(const struct valkey *client)
{
    return valkey_is_cluster(client) ? LANE_COUNT : 1;
}

static inline unsigned partition_of(const struct valkey *client, unsigned lane)
{
    return valkey_is_cluster(client) ? lane : HOME_LANE;
}

/* A heartbeat has found nothing lost there since this client connected, and since the last doubt.
 */
static inline bool fleet_is_verified(const struct fleet *fleet, const struct valkey *client,
                                     unsigned index)
{
    uint64_t verified_ns = fleet->partitions[index].verified_ns;
    return verified_ns > valkey_connected_at_ns(client, index) &&
           verified_ns > fleet->partitions[index].doubted_ns;
}

/* After how long a silent node is judged away. */
uint64_t fleet_patience_ms(const struct fleet *fleet);

/* Valkey's time, and never later. */
struct instant fleet_now(const struct fleet *fleet);
/* `time` is TIME's reply, to a request that was made at `asked_ns` by clock_boot_ns(). */
void fleet_set_clock(struct fleet *fleet, const redisReply *time, int64_t asked_ns);

/* `partitions` has a bit for each that is to blame. */
void fleet_note_fallback(struct fleet *fleet, uint64_t partitions);
void fleet_note_full(struct fleet *fleet, unsigned partition, bool is_full);
/* The lane has been back so briefly that other replicas may not have paid their backlogs yet. */
bool fleet_is_in_grace(const struct fleet *fleet, unsigned lane);

/* Has the next heartbeats tell the other replicas to forget these counters. */
void fleet_announce_purge(struct fleet *fleet, const struct purge *purge);

/* For one of the times above: whether it was in the last two seconds. */
bool was_lately(uint64_t then_ns);
