/* A server's part in a fleet: joining it, and the threads that keep it in step. */
#pragma once

#include "fleet/accounts/account_sync.h"
#include "fleet/activity/activity_sync.h"
#include "fleet/counters/reconciler.h"
#include "fleet/counters/sweeper.h"
#include "fleet/membership/roster.h"

struct task {
    struct replica *replica;
    void (*run)(struct replica *replica);
    uint64_t pause_ms;
    pthread_t thread;
};

#define TASK_COUNT 5

struct replica {
    struct fleet fleet;
    struct roster roster;
    struct account_sync accounts;
    struct activity_sync activity_sync;
    struct reconciler reconciler;
    struct sweeper sweeper;
    struct activity *activity;
    const char *name;

    /* Each thread that waits for Valkey has its own connections. */
    struct blocking for_directory;
    struct blocking for_chores;
    struct blocking for_heartbeat;
    struct task tasks[TASK_COUNT];
    size_t task_count;
    atomic_bool is_stopping;

    pthread_mutex_t lock;
    char problem[512]; /* what the last heartbeat met; empty if nothing */
};

/* Set up `fleet` first. It may not move after this. Logs why
 * it failed. Either way, call replica_close. */
bool replica_open(struct replica *replica, struct registry *registry);
void replica_close(struct replica *replica);

/* Takes the fleet's identity and directory. A replica that has been in the fleet before can do
 * without Valkey. Logs why it failed. */
bool replica_join(struct replica *replica);

/* `name` and `activity` must last until it has left. */
bool replica_start(struct replica *replica, const char *name, struct activity *activity);
/* Ends its threads. */
void replica_halt(struct replica *replica);
/* After the last call: hands in its backlogs and activity if it can, and withdraws from the roster.
 */
void replica_leave(struct replica *replica);

/* What is wrong with Valkey, or NULL. Any thread. */
const char *replica_problem(struct replica *replica, struct arena *arena);
