/* Replicas in the simulated world: the product's sessions, heartbeat, recovery, reconciler and
 * sweeper. */
#pragma once

#include "fake_valkey.h"
#include "fleet/counters/reconciler.h"
#include "fleet/counters/recovery.h"
#include "replay/simulation.h"

#define REPLICAS 3

struct inbox_item {
    STAILQ_ENTRY(inbox_item) next;
    void (*start)(struct inbox_item *item, struct decider *decider);
};

struct simulated_replica {
    struct machine machine;
    bool is_running;
    bool is_ready;

    /* Its disk, which outlives a crash. */
    struct folder folder;
    struct clock clock;
    struct local_store local;
    unsigned saved_replica_count;
    int64_t saved_clock_offset_ns;

    const struct directory *directory;
    struct valkey_target target;
    struct fleet fleet;
    struct roster roster;
    uv_loop_t loop;
    STAILQ_HEAD(, inbox_item) inbox;
    struct actor actors[3];
};

void replica_create(struct simulated_replica *replica, const struct directory *directory,
                    const char *name);
void replica_destroy(struct simulated_replica *replica);
/* With the product's default settings. It returns once the replica is ready. */
void replica_boot(struct simulated_replica *replica, bool refuses_in_doubt);
void replica_crash(struct simulated_replica *replica);
/* Has its worker start the item. */
void replica_send(struct simulated_replica *replica, struct inbox_item *item);
