#include "fleet/replica.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

#include <stdio.h>
#include <unistd.h>

#define FOLLOW_MS 100
#define RECONCILE_MS 20
#define SAVE_MS 20
#define CHORES_MS 200
#define SHARDS_EXPIRED_AT_ONCE 4
/* Valkey is often started at the same moment, and a replica that was killed seems live for a while.
 */
#define FIRST_JOIN_MS (10 * SECOND_MS)
#define MAX_START_WAIT_MS (3 * SECOND_MS)
#define MEMORY_CHECK_MS (2 * SECOND_MS)
/* Each refusal to tell goes into Valkey's ACL log. */
#define REFUSED_MEMORY_CHECK_MS (10 * MINUTE_MS)
#define MAX_OWING_MS (5 * SECOND_MS)

static uint64_t after_ms(uint64_t wait_ms)
{
    return uv_hrtime() + wait_ms * NS_PER_MS;
}

bool replica_open(struct replica *replica, struct registry *registry)
{
    struct fleet *fleet = &replica->fleet;
    pthread_mutex_init(&replica->lock, NULL);
    account_sync_open(&replica->accounts, fleet, registry);
    bool is_open = roster_open(&replica->roster, fleet, registry->folder);
    activity_sync_init(&replica->activity_sync, replica->roster.id);
    blocking_open(&replica->for_directory, fleet->settings.target, fleet_patience_ms(fleet));
    blocking_open(&replica->for_chores, fleet->settings.target, fleet_patience_ms(fleet));
    blocking_open(&replica->for_heartbeat, fleet->settings.target, fleet_patience_ms(fleet));
    archive_sync_open(&replica->archive_sync, fleet, replica->roster.id);
    sweeper_init(&replica->sweeper);
    reconciler_open(&replica->reconciler, fleet);
    return is_open;
}

void replica_close(struct replica *replica)
{
    recovery_close(&replica->recovery);
    reconciler_close(&replica->reconciler);
    blocking_close(&replica->for_heartbeat);
    blocking_close(&replica->for_chores);
    blocking_close(&replica->for_directory);
    account_sync_close(&replica->accounts);
    archive_sync_close(&replica->archive_sync);
    activity_sync_free(&replica->activity_sync);
    roster_close(&replica->roster);
}

static void check_memory(struct replica *replica)
{
    struct valkey_memory memory = valkey_memory_check(&replica->for_chores);
    if (memory.is_unknown && !replica->memory.is_unknown)
        log_warning("Valkey does not tell its maxmemory-policy. Make sure that it is noeviction, "
                    "or allow ration's user +info");
    if (*memory.problem && !*replica->memory.problem)
        log_error("%s", memory.problem);
    pthread_mutex_lock(&replica->lock);
    replica->memory = memory;
    pthread_mutex_unlock(&replica->lock);
    replica->next_memory_check_ns = after_ms(memory.is_unknown  ? REFUSED_MEMORY_CHECK_MS
                                             : memory.max_bytes ? 0
                                                                : MEMORY_CHECK_MS);
    replica->fleet.valkey_used_bytes = (int64_t)memory.used_bytes;
    replica->fleet.valkey_max_bytes = (int64_t)memory.max_bytes;
}

static void note_newest(void *newest_ms, const struct counter_key *key, const struct label *label,
                        struct state value)
{
    (void)key, (void)label;
    *(uint64_t *)newest_ms =
        MAX(*(uint64_t *)newest_ms, (uint64_t)value_version(value) / ORDERS_PER_MS);
}

/* Returns what is wrong, or NULL. */
static const char *first_beat(struct replica *replica, bool is_new)
{
    struct roster *roster = &replica->roster;
    struct blocking *valkey = &replica->for_directory;
    roster->has_accounts = replica->accounts.store.registry->record_count > 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++)
        counters_visit(replica->fleet.cache, shard, AREA_LEDGER, note_newest,
                       &roster->last_ledger_ms);
    for (uint64_t end_ns = after_ms(FIRST_JOIN_MS); !roster_beat(roster, valkey, NULL);
         usleep(FOLLOW_MS * 1000)) {
        bool may_pass = roster->refusal ? strcmp(roster->refusal, OLD_FLEET) == 0
                                        : is_new && !valkey_is_turned_down(valkey->client);
        if (!may_pass || uv_hrtime() > end_ns)
            return roster->refusal ? roster->refusal : valkey_problem(valkey->client);
    }
    check_memory(replica);
    return *replica->memory.problem ? NULL : account_sync_run(&replica->accounts, valkey);
}

bool replica_join(struct replica *replica)
{
    struct roster *roster = &replica->roster;
    bool is_new = !folder_is_replicas(roster->folder);
    const char *problem = first_beat(replica, is_new);
    /* With a wrong login, a rolling start would leave the whole fleet degraded, yet ready. */
    bool is_turned_down = problem && valkey_is_turned_down(replica->for_directory.client);
    if (problem && (is_new || is_turned_down || roster->refusal)) {
        log_error("cannot %s Valkey at %s%s", is_turned_down ? "log in to" : "use", problem,
                  is_turned_down || roster->refusal ? ""
                                                    : ". A replica needs it for its first start");
        return false;
    }
    if (*replica->memory.problem)
        return false;
    recovery_open(&replica->recovery, &replica->fleet, &replica->for_heartbeat, roster);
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
        return replica->roster.refusal ? replica->roster.refusal : valkey_problem(valkey->client);
    if (before != replica->roster.identity)
        log_warning("Valkey was emptied and has another identity now, so the budgets that this "
                    "replica has seen start afresh");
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

static void log_spells(struct replica *replica)
{
    const struct fleet *fleet = &replica->fleet;
    uint64_t count = fleet->fallback_count;
    if (!replica->is_in_spell && count > replica->spell_start_count) {
        log_warning("decisions are degraded: Valkey %s",
                    was_lately(fleet->last_full_ns) ? "is full" : "is slow or away");
        replica->is_in_spell = true;
    } else if (replica->is_in_spell && !was_lately(fleet->last_fallback_ns)) {
        log_info("decisions are exact again, after %lu degraded ones",
                 count - replica->spell_start_count);
        replica->is_in_spell = false;
        replica->spell_start_count = count;
    }
    if (was_lately(fleet->last_overload_ns) && !replica->was_overloaded)
        log_warning("this replica is overloaded, and refuses calls");
    replica->was_overloaded = was_lately(fleet->last_overload_ns);
}

static bool send_heartbeat(struct replica *replica)
{
    note_problem(replica, beat(replica));
    log_spells(replica);
    return recovery_run(&replica->recovery, &replica->roster);
}

static bool follow_accounts(struct replica *replica)
{
    const char *problem = replica->fleet.is_away
                              ? NULL
                              : account_sync_run(&replica->accounts, &replica->for_directory);
    if (problem)
        log_warning("cannot bring the directory up to date: %s", problem);
    return false;
}

/* Apart from the others, which a stalled disk must not hold up. */
static bool save(struct replica *replica)
{
    registry_save(replica->accounts.store.registry);
    roster_save(&replica->roster, NULL);
    return false;
}

static void pay_backlogs(struct replica *replica)
{
    struct directory *directory = replica->accounts.store.registry->directory;
    struct snapshot *snapshot = snapshot_pin(&directory->snapshots);
    reconciler_run(&replica->reconciler, directory);
    snapshot_unpin(snapshot);
}

static bool reconcile(struct replica *replica)
{
    struct fleet *fleet = &replica->fleet;
    if (!fleet->is_away)
        pay_backlogs(replica);
    if (!usage_total_bytes(&fleet->local->counters->usage))
        replica->owing_since_ns = 0;
    else if (!replica->owing_since_ns)
        replica->owing_since_ns = uv_hrtime();
    counters_expire(fleet->cache, SHARDS_EXPIRED_AT_ONCE, fleet_now(fleet).steady_ms);
    return false;
}

static bool do_chores(struct replica *replica)
{
    sweeper_run(&replica->sweeper, &replica->fleet, &replica->for_chores);
    if (replica->fleet.is_away)
        return false;
    if (uv_hrtime() >= replica->next_memory_check_ns)
        check_memory(replica);
    listing_follow_balances(&replica->ledger_cursor, &replica->fleet, &replica->for_chores);
    if (!was_lately(replica->fleet.last_full_ns))
        activity_sync_send(&replica->activity_sync, &replica->for_chores);
    activity_sync_fetch(&replica->activity_sync, &replica->for_chores, replica->activity);
    return false;
}

static void *run_task(void *context)
{
    struct task *task = context;
    pthread_setname_np(pthread_self(), "ration-fleet");
    while (!task->replica->is_stopping)
        usleep((useconds_t)(task->run(task->replica) ? BUSY_HEARTBEAT_MS : task->pause_ms) * 1000);
    arena_drop_spares();
    return NULL;
}

bool replica_start(struct replica *replica, const char *name, struct activity *activity)
{
    const struct task tasks[TASK_COUNT] = {
        {replica, send_heartbeat, .pause_ms = HEARTBEAT_MS},
        {replica, follow_accounts, .pause_ms = FOLLOW_MS},
        {replica, save, .pause_ms = SAVE_MS},
        {replica, reconcile, .pause_ms = RECONCILE_MS},
        {replica, do_chores, .pause_ms = CHORES_MS},
    };
    replica->name = name;
    replica->activity = activity;
    if (replica->fleet.is_away) {
        note_problem(replica, valkey_problem(replica->for_directory.client));
        recovery_run(&replica->recovery, &replica->roster);
    }
    for (uint64_t end_ns = after_ms(MAX_START_WAIT_MS);
         !replica->fleet.is_away && uv_hrtime() < end_ns && send_heartbeat(replica);)
        usleep(BUSY_HEARTBEAT_MS * 1000);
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
    /* With the heartbeat over, nothing would verify a new connection. The beacon is still checked.
     */
    for (size_t i = 0; i < LANE_COUNT; i++)
        if (replica->fleet.partitions[i].verified_ns)
            replica->fleet.partitions[i].verified_ns = UINT64_MAX;
    pay_backlogs(replica);
    archive_sync_leave(&replica->archive_sync);
    activity_sync_send(&replica->activity_sync, &replica->for_chores);
}

size_t replica_alarms(struct replica *replica, struct arena *arena,
                      const char *alarms[MAX_REPLICA_ALARMS])
{
    const struct fleet *fleet = &replica->fleet;
    size_t count = 0;
    bool is_recovering = false;
    for (size_t i = 0; i < (fleet->is_cluster ? LANE_COUNT : 1); i++)
        is_recovering |= fleet->partitions[i].is_away;
    uint64_t owing_since_ns = replica->owing_since_ns;

    pthread_mutex_lock(&replica->lock);
    if (*replica->problem)
        alarms[count++] = arena_printf(arena, "decisions are degraded: cannot use Valkey at %s",
                                       replica->problem);
    else if (was_lately(fleet->last_full_ns))
        alarms[count++] = "decisions are degraded: Valkey is full (OOM); raise its maxmemory";
    else if (is_recovering)
        alarms[count++] =
            "decisions are degraded: the replicas are putting back what Valkey may have lost";
    else if (was_lately(fleet->last_fallback_ns))
        alarms[count++] = "decisions are degraded: Valkey was too slow just now";
    else if (owing_since_ns && uv_hrtime() - owing_since_ns > MAX_OWING_MS * NS_PER_MS)
        alarms[count++] = "Valkey has yet to get some charges that were made without it";
    if (*replica->memory.problem)
        alarms[count++] = arena_copy(arena, text_of(replica->memory.problem)).data;
    pthread_mutex_unlock(&replica->lock);
    if (replica->roster.old_replica_count)
        alarms[count++] =
            "a replica of version 0.1.0 is using this Valkey, so limits are not exact; stop it";
    return count;
}
