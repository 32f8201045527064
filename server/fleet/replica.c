#include "fleet/replica.h"

#include "base/log.h"
#include "base/timestamp.h"

#include <stdio.h>
#include <unistd.h>

#define HEARTBEAT_MS 100
#define RECONCILE_MS 20
#define SAVE_MS 20
#define CHORES_MS 200
#define SHARDS_EXPIRED_PER_BEAT 20
/* Valkey is often started at the same moment. */
#define FIRST_JOIN_MS (10 * SECOND_MS)

#define FOREIGN                                                                                   \
    "this address: it has the accounts of another fleet than the data folder does. Use an empty " \
    "--data folder; to carry accounts over, serve this one on an empty Valkey, then `ration "     \
    "export` and `ration import`"

bool replica_open(struct replica *replica, struct registry *registry)
{
    struct fleet *fleet = &replica->fleet;
    pthread_mutex_init(&replica->lock, NULL);
    account_sync_open(&replica->accounts, fleet, registry);
    bool is_open = roster_open(&replica->roster, fleet, registry->folder);
    activity_sync_init(&replica->activity_sync, replica->roster.id);
    blocking_open(&replica->for_directory, fleet->target, fleet_patience_ms(fleet));
    blocking_open(&replica->for_chores, fleet->target, fleet_patience_ms(fleet));
    blocking_open(&replica->for_heartbeat, fleet->target, fleet_patience_ms(fleet));
    sweeper_init(&replica->sweeper);
    reconciler_open(&replica->reconciler, fleet);
    return is_open;
}

void replica_close(struct replica *replica)
{
    reconciler_close(&replica->reconciler);
    blocking_close(&replica->for_heartbeat);
    blocking_close(&replica->for_chores);
    blocking_close(&replica->for_directory);
    account_sync_close(&replica->accounts);
    activity_sync_free(&replica->activity_sync);
    roster_close(&replica->roster);
    fleet_free(&replica->fleet);
}

bool replica_join(struct replica *replica)
{
    struct roster *roster = &replica->roster;
    struct blocking *valkey = &replica->for_directory;
    bool is_new = roster->folder->format != REPLICA_FORMAT;
    roster->has_accounts = replica->accounts.store.registry->record_count > 0;
    uint64_t end_ns = uv_hrtime() + FIRST_JOIN_MS * NS_PER_MS;
    bool is_heard;
    /* Waiting is no cure for what Valkey itself turns down. */
    while (!(is_heard = roster_beat(roster, valkey, NULL)) && is_new && uv_hrtime() < end_ns &&
           !valkey_is_turned_down(valkey->client))
        usleep(HEARTBEAT_MS * 1000);
    if (roster->is_foreign) {
        log_error("cannot use Valkey at " FOREIGN);
        return false;
    }
    const char *problem =
        is_heard ? account_sync_run(&replica->accounts, valkey) : valkey_problem(valkey->client);
    /* With a wrong login, a rolling start would leave the whole fleet degraded, yet ready. */
    if (problem && valkey_is_turned_down(valkey->client)) {
        log_error("cannot log in to Valkey at %s", problem);
        return false;
    }
    if (problem && is_new) {
        log_error("cannot use Valkey at %s. A replica needs it for its first start", problem);
        return false;
    }
    registry_save(replica->accounts.store.registry);
    int error = roster_save(roster, NULL);
    if (error && is_new)
        log_error("cannot write in %s: %s", roster->folder->path, mdb_strerror(error));
    return !error || !is_new;
}

static const char *beat(struct replica *replica)
{
    struct blocking *valkey = &replica->for_heartbeat;
    struct directory *directory = replica->accounts.store.registry->directory;
    struct arena arena = {0};
    Ration__V1__Replica self = RATION__V1__REPLICA__INIT;
    self.name = to_wire(text_of(replica->name));
    self.version = to_wire(TEXT(RATION_VERSION));
    struct snapshot *snapshot = snapshot_pin(&directory->snapshots);
    self.policy_version = to_wire(arena_copy(&arena, directory_policy(directory)->version));
    replica->roster.has_accounts = replica->accounts.store.registry->record_count > 0;
    snapshot_unpin(snapshot);
    const Ration__V1__Identity *before = replica->roster.identity;
    bool is_heard = roster_beat(&replica->roster, valkey, &self);
    arena_free(&arena);
    if (!is_heard)
        return replica->roster.is_foreign ? FOREIGN : valkey_problem(valkey->client);
    if (before != replica->roster.identity)
        log_warning(
            "a new replica was the first to find Valkey empty, so all budgets start afresh");
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        if (!valkey_is_reachable(valkey->client, lane))
            return valkey_problem(valkey->client);
    return NULL;
}

static void note_problem(struct replica *replica, const char *problem)
{
    pthread_mutex_lock(&replica->lock);
    if (problem && !*replica->problem)
        log_error("cannot use Valkey at %s. Decisions are degraded until it is back", problem);
    else if (!problem && *replica->problem)
        log_info("Valkey is back");
    snprintf(replica->problem, sizeof replica->problem, "%s", problem ? problem : "");
    pthread_mutex_unlock(&replica->lock);
}

static void send_heartbeat(struct replica *replica)
{
    struct fleet *fleet = &replica->fleet;
    note_problem(replica, beat(replica));
    counters_expire(fleet->cache, SHARDS_EXPIRED_PER_BEAT, fleet_now(fleet).steady_ms);
}

static void follow_accounts(struct replica *replica)
{
    const char *problem = replica->fleet.is_away
                              ? NULL
                              : account_sync_run(&replica->accounts, &replica->for_directory);
    if (problem)
        log_warning("cannot bring the directory up to date: %s", problem);
}

/* Apart from the others, which a stalled disk must not hold up. */
static void save(struct replica *replica)
{
    registry_save(replica->accounts.store.registry);
    roster_save(&replica->roster, NULL);
}

static void reconcile(struct replica *replica)
{
    if (!replica->fleet.is_away)
        reconciler_run(&replica->reconciler);
}

static void do_chores(struct replica *replica)
{
    if (!replica->roster.is_foreign)
        sweeper_run(&replica->sweeper, &replica->fleet, &replica->for_chores);
    if (replica->fleet.is_away)
        return;
    activity_sync_send(&replica->activity_sync, &replica->for_chores);
    activity_sync_fetch(&replica->activity_sync, &replica->for_chores, replica->activity);
}

static void *run_task(void *context)
{
    struct task *task = context;
    pthread_setname_np(pthread_self(), "ration-fleet");
    while (!task->replica->is_stopping) {
        usleep((useconds_t)task->pause_ms * 1000);
        task->run(task->replica);
    }
    arena_drop_spares();
    return NULL;
}

bool replica_start(struct replica *replica, const char *name, struct activity *activity)
{
    const struct task tasks[TASK_COUNT] = {
        {replica, send_heartbeat, .pause_ms = HEARTBEAT_MS},
        {replica, follow_accounts, .pause_ms = HEARTBEAT_MS},
        {replica, save, .pause_ms = SAVE_MS},
        {replica, reconcile, .pause_ms = RECONCILE_MS},
        {replica, do_chores, .pause_ms = CHORES_MS},
    };
    replica->name = name;
    replica->activity = activity;
    note_problem(replica, replica->fleet.is_away ? valkey_problem(replica->for_directory.client)
                                                 : beat(replica));
    for (size_t i = 0; i < TASK_COUNT; i++, replica->task_count++) {
        replica->tasks[i] = tasks[i];
        if (pthread_create(&replica->tasks[i].thread, NULL, run_task, &replica->tasks[i]) != 0) {
            log_error("cannot start a thread");
            return false;
        }
    }
    return true;
}

void replica_halt(struct replica *replica)
{
    replica->is_stopping = true;
    while (replica->task_count > 0)
        pthread_join(replica->tasks[--replica->task_count].thread, NULL);
}

void replica_leave(struct replica *replica)
{
    save(replica);
    if (replica->fleet.is_away || !roster_beat(&replica->roster, &replica->for_directory, NULL))
        return;
    reconciler_run(&replica->reconciler);
    activity_sync_send(&replica->activity_sync, &replica->for_chores);
}

const char *replica_problem(struct replica *replica, struct arena *arena)
{
    pthread_mutex_lock(&replica->lock);
    const char *problem =
        *replica->problem ? arena_printf(arena, "cannot use Valkey at %s", replica->problem) : NULL;
    pthread_mutex_unlock(&replica->lock);
    return problem || !fleet_has_fallen_back_lately(&replica->fleet)
               ? problem
               : "Valkey was too slow just now";
}
