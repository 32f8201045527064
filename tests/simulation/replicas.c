#include "replicas.h"

#include "base/timestamp.h"
#include "fleet/counters/sweeper.h"

static void run_worker(void *context)
{
    struct simulated_replica *replica = context;
    uv_loop_init(&replica->loop);
    struct decider decider = {replica->directory,
                              .session = store_open(fleet_store(&replica->fleet),
                                                    &(struct store_loop){.loop = &replica->loop})};
    while (replica->is_running || !STAILQ_EMPTY(&replica->inbox)) {
        for (struct inbox_item *item; (item = STAILQ_FIRST(&replica->inbox));) {
            STAILQ_REMOVE_HEAD(&replica->inbox, next);
            item->start(item, &decider);
        }
        decider_flush(&decider);
        uv_run(&replica->loop, UV_RUN_ONCE);
    }
    store_close(decider.session);
    uv_run(&replica->loop, UV_RUN_DEFAULT);
    decider_free(&decider);
}

static void run_heartbeat(void *context)
{
    struct simulated_replica *replica = context;
    struct blocking valkey;
    struct recovery recovery;
    Ration__V1__Replica self = RATION__V1__REPLICA__INIT;
    self.name = to_wire(text_of(replica->folder.path));
    blocking_open(&valkey, &replica->target, fleet_patience_ms(&replica->fleet));
    recovery_open(&recovery, &replica->fleet, &valkey, &replica->roster);
    for (uint64_t ready_by_ns = world_now_ns + 3000 * MS; replica->is_running;) {
        roster_beat(&replica->roster, &valkey, &self);
        bool is_busy = recovery_run(&recovery, &replica->roster);
        replica->is_ready |= !is_busy || world_now_ns > ready_by_ns;
        world_sleep((is_busy ? BUSY_HEARTBEAT_MS : HEARTBEAT_MS) * MS);
    }
    recovery_close(&recovery);
    blocking_close(&valkey);
}

static void run_chores(void *context)
{
    struct simulated_replica *replica = context;
    struct reconciler reconciler;
    struct sweeper sweeper;
    struct blocking valkey;
    reconciler_open(&reconciler, &replica->fleet);
    sweeper_init(&sweeper);
    blocking_open(&valkey, &replica->target, fleet_patience_ms(&replica->fleet));
    for (unsigned turn = 0; replica->is_running; turn++) {
        if (!replica->fleet.is_away)
            reconciler_run(&reconciler, replica->directory);
        if (turn % 10 == 0)
            sweeper_run(&sweeper, &replica->fleet, &valkey);
        world_sleep(20 * MS);
    }
    blocking_close(&valkey);
    reconciler_close(&reconciler);
}

void replica_create(struct simulated_replica *replica, const struct directory *directory,
                    const char *name)
{
    *replica = (struct simulated_replica){.folder = {.path = name, .format = SINGLE_FORMAT},
                                          .directory = directory,
                                          .saved_replica_count = 1};
    /* All have one secret, as after their first start. */
    clock_resume(&replica->clock, (struct instant){0}, 0);
    local_store_init(&replica->local, INT64_MAX, &replica->clock, replica->folder.secret);
}

void replica_destroy(struct simulated_replica *replica)
{
    replica_crash(replica);
    local_store_free(&replica->local);
}

static void boot(void *context)
{
    struct simulated_replica *replica = context;
    struct fleet_settings settings = {&replica->target,
                                      USUAL_VALKEY_TIMEOUT_MS,
                                      true,
                                      replica->fleet.settings.refuses_in_doubt,
                                      INT64_MAX,
                                      INT64_MAX};
    fleet_init(&replica->fleet, settings, &replica->local);
}

void replica_boot(struct simulated_replica *replica, bool refuses_in_doubt)
{
    replica->machine.is_crashed = replica->is_ready = false;
    replica->is_running = true;
    replica->target = (struct valkey_target){.host = "valkey", .port = 1};
    replica->fleet.settings.refuses_in_doubt = refuses_in_doubt;
    /* On its own machine, whose wall clock it starts from. */
    world_spawn(&replica->actors[0], &replica->machine, boot, replica);
    world_join(&replica->actors[0]);
    roster_open(&replica->roster, &replica->fleet, &replica->folder);
    replica->roster.id = (uint64_t)replica->folder.path[0];
    replica->fleet.replica_count = replica->saved_replica_count;
    replica->fleet.is_away = true;
    if (replica->saved_clock_offset_ns)
        replica->fleet.clock_offset_ns = replica->saved_clock_offset_ns;
    STAILQ_INIT(&replica->inbox);

    void (*const tasks[])(void *) = {run_heartbeat, run_worker, run_chores};
    for (size_t i = 0; i < 3; i++)
        world_spawn(&replica->actors[i], &replica->machine, tasks[i], replica);
    do
        world_sleep(MS);
    while (!replica->is_ready);
}

void replica_crash(struct simulated_replica *replica)
{
    if (!replica->is_running)
        return;
    replica->is_running = false;
    replica->machine = (struct machine){replica->machine.wall_skew_ms, .is_crashed = true};
    replica->saved_replica_count = replica->fleet.replica_count;
    replica->saved_clock_offset_ns = replica->fleet.clock_offset_ns;
    /* What its threads write as they end does not reach its disk. */
    struct counters *disk = replica->local.counters;
    replica->local.counters = counters_create(INT64_MAX);
    for (size_t i = 0; i < 3; i++)
        world_join(&replica->actors[i]);
    counters_free(replica->local.counters);
    replica->local.counters = disk;
    roster_close(&replica->roster);
    fleet_free(&replica->fleet);
}

void replica_send(struct simulated_replica *replica, struct inbox_item *item)
{
    STAILQ_INSERT_TAIL(&replica->inbox, item, next);
    world_wake(&replica->loop, world_now_ns);
}
