/* What the threads of one replica know of the fleet. */
#pragma once

#include "store/clock.h"
#include "store/counters.h"
#include "store/local.h"
#include "valkey/blocking.h"

#define DIRECTORY_KEY TEXT("directory")
#define ROSTER_KEY TEXT("roster")

struct fleet {
    struct store store; /* its methods are those of counters/session.h */
    struct valkey_target *target;
    uint64_t timeout_ms; /* after which a call is degraded */
    bool refuses_in_doubt;
    struct local_store *local; /* holds the backlogs */
    struct counters *cache;
    struct script commit_script;

    _Atomic int64_t clock_offset_ns; /* Valkey's clock less this machine's steady one */
    _Atomic uint64_t steady_shift_ms;
    _Atomic unsigned replica_count;
    atomic_bool is_away; /* as the last heartbeat found */

    /* In this machine's steady time. */
    _Atomic uint64_t last_fallback_ms;
    struct outage {
        _Atomic uint64_t first_ms;
        _Atomic uint64_t last_ms;
    } outages[LANE_COUNT]; /* the present or last one of each */
};

/* Until fleet_set_clock, it runs on this machine's clock. Both pointers must outlive it. */
void fleet_init(struct fleet *fleet, struct valkey_target *target, uint64_t timeout_ms,
                struct local_store *local, uint64_t max_cache_bytes);
void fleet_free(struct fleet *fleet);

/* After how long a silent node counts as lost. */
uint64_t fleet_patience_ms(const struct fleet *fleet);

/* Valkey's time, and never later. */
struct instant fleet_now(const struct fleet *fleet);
/* `time` is TIME's reply, to a request that was made at `asked_ns` by clock_boot_ns(). */
void fleet_set_clock(struct fleet *fleet, const redisReply *time, int64_t asked_ns);

/* `lanes` has a bit for each that is out of reach. */
void fleet_note_fallback(struct fleet *fleet, uint64_t lanes);
/* The lane has been back so briefly that other replicas may not have settled their backlogs yet. */
bool fleet_is_in_grace(const struct fleet *fleet, unsigned lane);
bool fleet_has_fallen_back_lately(const struct fleet *fleet);
