/* A server's part in a fleet: joining it, and the threads that keep it in step. */
#pragma once

#include "fleet/accounts/account_sync.h"
#include "fleet/activity/activity_sync.h"
#include "fleet/archive/archive_sync.h"
#include "fleet/counters/listing.h"
#include "fleet/counters/reconciler.h"
#include "fleet/counters/recovery.h"
#include "fleet/counters/sweeper.h"
#include "fleet/membership/roster.h"
#include "fleet/membership/valkey_memory.h"

struct task {
    struct replica *replica;
    bool (*run)(struct replica *replica); /* returns whether to run again soon */
    uint64_t pause_ms;
    pthread_t thread;
};

#define TASK_COUNT 5

struct replica {
    struct fleet fleet;
    struct roster roster;
    struct account_sync accounts;
    struct activity_sync activity_sync;
    struct archive_sync archive_sync;
    struct reconciler reconciler;
    struct recovery recovery;
    struct sweeper sweeper;
    struct ledger_cursor ledger_cursor;
    struct activity *activity;
    const char *name;

    /* Each thread that waits for Valkey has its own connections. */
    struct blocking for_directory;
    struct blocking for_chores;
    struct blocking for_heartbeat;
    struct task tasks[TASK_COUNT];
    size_t task_count;
    atomic_bool is_stopping;

    /* The heartbeat's. */
    uint64_t spell_start_count; /* the fleet's fallback_count before the present degraded spell */
    bool is_in_spell;
    bool was_overloaded;

    uint64_t next_memory_check_ns;
    _Atomic uint64_t owing_since_ns; /* 0 while it has no backlog */

    pthread_mutex_t lock; /* for what follows */
    char problem[512];    /* what the last heartbeat met; empty if nothing */
    struct valkey_memory memory;
};

/* Set up `fleet` first, and free it last. It may not move after this. Logs why
 * it failed. Either way, call replica_close. */
bool replica_open(struct replica *replica, struct registry *registry);
void replica_close(struct replica *replica);

/* Takes the fleet's identity and directory. A replica that has been in the fleet before can do
 * without Valkey. Logs why it failed. */
bool replica_join(struct replica *replica);

/* Once its sessions are open. It returns when they can decide exactly, or Valkey is away. `name`
 * and `activity` must last until it has left. */
bool replica_start(struct replica *replica, const char *name, struct activity *activity);
/* Ends its threads. */
void replica_halt(struct replica *replica);
/* After the last call: hands in its backlogs and activity if it can, and withdraws from the roster.
 */
void replica_leave(struct replica *replica);

#define MAX_REPLICA_ALARMS 3

/* What is wrong with Valkey, in sentences. Returns how many. Any thread. */
size_t replica_alarms(struct replica *replica, struct arena *arena,
                      const char *alarms[MAX_REPLICA_ALARMS]);
