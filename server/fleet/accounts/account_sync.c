#include "fleet/accounts/account_sync.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/random.h"
#include "fleet/accounts/merge.h"
#include "fleet/counters/value.h"

#include <unistd.h>

#define LOCK TEXT("lock")
#define LOCK_MS 5000
#define LOCK_RETRY_US 2000
#define MAX_LOCK_TRIES 4000
#define ENTRIES_PER_READ 17
#define RECORDS_PER_ENTRY 2000
#define MIN_COMPACTED_CHANGES 10000
#define VERSIONS_PER_MS 1024

EMBED_FILE(account_sync_source, EMBEDDED_FILE)

static void start_over(struct account_sync *sync)
{
    sync->position = (struct stream_position){{0}};
    sync->reading++;
    sync->has_gaps = true;
    sync->change_count = 0;
}

/* With `writing` held. False once it has reached the end. */
static bool merge_entries(struct account_sync *sync, const redisReply *entries)
{
    bool is_resumed = *sync->position.id;
    if (is_resumed &&
        strcmp(stream_entry_position(reply_at(entries, 0)).id, sync->position.id) != 0) {
        start_over(sync);
        return true;
    }
    for (size_t i = is_resumed; i < entries->elements; i++) {
        struct arena arena = {0};
        const char *problem;
        const Changes *changes = message_decode(&arena, &DESCRIPTOR_OF(changes),
                                                stream_entry_value(reply_at(entries, i)), &problem);
        if (changes) {
            sync->change_count =
                changes->n_changes + (changes->starts_snapshot ? 0 : sync->change_count);
            sync->has_gaps |= merge_changes(sync->store.registry, changes, sync->reading);
        }
        sync->position = stream_entry_position(reply_at(entries, i));
        arena_free(&arena);
    }
    return entries->elements == ENTRIES_PER_READ;
}

/* `writing` is not held while it waits for Valkey, so a writer may get there first. */
static const char *catch_up(struct account_sync *sync, struct blocking *valkey)
{
    for (bool has_more = true; has_more;) {
        pthread_mutex_lock(&sync->store.registry->writing);
        struct stream_position from = sync->position;
        pthread_mutex_unlock(&sync->store.registry->writing);
        const redisReply *entries =
            stream_read(valkey, DIRECTORY_KEY, &from, false, ENTRIES_PER_READ);
        if (!entries)
            return valkey_problem(valkey->client);
        pthread_mutex_lock(&sync->store.registry->writing);
        has_more = strcmp(from.id, sync->position.id) != 0 || merge_entries(sync, entries);
        pthread_mutex_unlock(&sync->store.registry->writing);
    }
    return NULL;
}

static struct state value_of_event(struct arena *arena, const struct outbox_entry *event)
{
    struct buffer bytes = {.arena = arena};
    buffer_add_integer(&bytes, event->order, EVENT_ORDER_BYTES);
    buffer_add(&bytes, event->bytes);
    return value_make(arena, (double)event->order,
                      (struct state){buffer_text(&bytes), LAST_EXPIRY_MS}, LAST_EXPIRY_MS);
}

static const char *append(struct account_sync *sync, struct blocking *valkey, uint64_t token,
                          const Changes *changes, struct outbox events)
{
    struct arena arena = {0};
    struct request request = {HOME_LANE, .script = &sync->script};
    Ration__V1__Identity identity = RATION__V1__IDENTITY__INIT;
    identity.secret = to_wire((struct text){(const char *)sync->fleet->store.secret, SECRET_BYTES});
    identity.steady_shift_ms = sync->fleet->steady_shift_ms;
    request_add_number(&request, 4);
    request_add_key(&request, HOME_LANE, DIRECTORY_KEY);
    request_add_key(&request, HOME_LANE, LOCK);
    request_add_key(&request, HOME_LANE, ROSTER_KEY);
    request_add_hash(&request, AREA_EVENTS * LANE_COUNT + HOME_LANE);
    request_add(&request, (struct text){(const char *)&token, token ? sizeof token : 0});
    request_add(&request, message_bytes(&arena, changes));
    request_add(&request, message_bytes(&arena, &identity));
    const struct label label = {.class = COUNTER_EVENT};
    for (size_t i = 0; i < events.count; i++) {
        struct buffer head = {.arena = &arena};
        value_write_head(&head, value_of_event(&arena, &events.items[i]), &label);
        request_add(&request,
                    (struct text){(const char *)&events.items[i].key, sizeof(struct counter_key)});
        request_add(&request, buffer_text(&head));
    }
    const redisReply *reply = blocking_call(valkey, &request);
    for (size_t i = 0; reply && reply->integer && i < events.count; i++)
        value_remember(sync->fleet, &(struct cell){events.items[i].key, .label = label},
                       value_of_event(&arena, &events.items[i]));
    arena_free(&arena);
    return !reply           ? valkey_problem(valkey->client)
           : reply->integer ? NULL
                            : "the writers' lock ran out";
}

static const char *take_lock(struct blocking *valkey, uint64_t token)
{
    /* After a command that frees memory, a full Valkey lets a script write. */
    struct script script =
        script_of(TEXT("redis.call('HDEL', KEYS[2], '') return redis.call('SET', KEYS[1], ARGV[1], "
                       "'NX', 'PX', ARGV[2])"));
    for (int tries = 0; tries < MAX_LOCK_TRIES; tries++) {
        struct request request = {HOME_LANE, .script = &script};
        request_add_number(&request, 2);
        request_add_key(&request, HOME_LANE, LOCK);
        request_add_key(&request, HOME_LANE, ROSTER_KEY);
        request_add(&request, (struct text){(const char *)&token, sizeof token});
        request_add_number(&request, LOCK_MS);
        const redisReply *reply = blocking_call(valkey, &request);
        if (!reply || reply->type == REDIS_REPLY_STATUS)
            return reply ? NULL : valkey_problem(valkey->client);
        usleep(LOCK_RETRY_US);
    }
    return "other replicas keep writing to the directory";
}

/* With `writing` held. */
static bool merge_the_rest(struct account_sync *sync, struct blocking *valkey)
{
    const redisReply *entries;
    do
        entries = stream_read(valkey, DIRECTORY_KEY, &sync->position, false, ENTRIES_PER_READ);
    while (entries && merge_entries(sync, entries));
    return entries;
}

/* One writer in the fleet at a time. Unless it fails, it then holds `writing`, and has caught up.
 */
static const char *lock_fleet(struct account_sync *sync, struct blocking *valkey, uint64_t *token)
{
    *token = random_number() | 1;
    const char *problem = take_lock(valkey, *token);
    if (problem)
        return problem;
    pthread_mutex_lock(&sync->store.registry->writing);
    if (merge_the_rest(sync, valkey))
        return NULL;
    pthread_mutex_unlock(&sync->store.registry->writing);
    return valkey_problem(valkey->client);
}

static const char *begin(struct account_store *store, struct arena *arena)
{
    struct account_sync *sync = CONTAINER_OF(store, struct account_sync, store);
    pthread_mutex_lock(&sync->admin_lock);
    const char *problem =
        sync->fleet->is_away ? "it is away" : lock_fleet(sync, &sync->for_admin, &sync->lock_token);
    if (!problem)
        return NULL;
    problem =
        arena_printf(arena, "Valkey cannot be used just now, and nothing was changed: %s", problem);
    pthread_mutex_unlock(&sync->admin_lock);
    return problem;
}

static const char *append_change(struct account_sync *sync, struct change *change)
{
    struct blocking *valkey = &sync->for_admin;
    /* From the clock, so that they still follow the versions that Valkey has lost. */
    uint64_t version =
        MAX(sync->store.registry->last_row + 1, fleet_now(sync->fleet).wall_ms * VERSIONS_PER_MS);
    const Changes *changes =
        changes_of(change->arena, change->writes, change->write_count, version);
    /* There are no more of them than versions, so each follows the last writer's. */
    for (size_t i = 0; i < change->events.count; i++)
        change->events.items[i].order = version + i;
    change_abandon(change);
    const char *problem = append(sync, valkey, sync->lock_token, changes, change->events);
    if (problem)
        return arena_printf(
            change->arena,
            "Valkey did not confirm the change, which may or may not have been made: %s", problem);
    /* Reading it back moves the position past it, so that its loss would be noticed. */
    merge_the_rest(sync, valkey);
    if (changes->n_changes && sync->store.registry->last_row < version) {
        merge_changes(sync->store.registry, changes, 0);
        start_over(sync);
    }
    return NULL;
}

static const char *commit(struct account_store *store, struct change *change)
{
    struct account_sync *sync = CONTAINER_OF(store, struct account_sync, store);
    const char *problem = append_change(sync, change);
    pthread_mutex_unlock(&store->registry->writing);
    pthread_mutex_unlock(&sync->admin_lock);
    registry_save(store->registry);
    return problem;
}

void account_sync_open(struct account_sync *sync, struct fleet *fleet, struct registry *registry)
{
    *sync = (struct account_sync){{registry, begin, commit},
                                  fleet,
                                  script_of(account_sync_source()),
                                  .reading = 1,
                                  .has_gaps = true};
    blocking_open(&sync->for_admin, fleet->settings.target, fleet_patience_ms(fleet));
}

void account_sync_close(struct account_sync *sync)
{
    blocking_close(&sync->for_admin);
}

/* Appends every record, or only those that `reading` did not meet. It catches up before each entry,
 * so that what others write meanwhile is either in it or after it. */
static const char *publish(struct account_sync *sync, struct blocking *valkey, uint32_t reading,
                           bool is_all)
{
    const char *problem = NULL;
    uint64_t position = 0;
    do {
        problem = catch_up(sync, valkey);
        struct arena arena = {0};
        Changes changes = RATION__V1__CHANGES__INIT;
        pthread_mutex_lock(&sync->store.registry->writing);
        int error =
            registry_scan(sync->store.registry, &arena, &position, RECORDS_PER_ENTRY, &changes);
        if (!error && !is_all)
            changes_keep_unmarked(&arena, sync->store.registry, &changes, reading);
        if (error || sync->reading != reading)
            problem = error ? mdb_strerror(error) : "Valkey lost the directory again";
        pthread_mutex_unlock(&sync->store.registry->writing);
        if (!problem && changes.n_changes)
            problem = append(sync, valkey, 0, &changes, (struct outbox){0});
        arena_free(&arena);
    } while (!problem && position);
    return problem;
}

static bool is_due_for_compaction(const struct account_sync *sync)
{
    return sync->change_count > 2 * sync->store.registry->record_count + MIN_COMPACTED_CHANGES;
}

/* Writes every record again, and then drops what came before. Announcing it under the lock keeps
 * the others from doing the same. */
static const char *compact(struct account_sync *sync, struct blocking *valkey)
{
    uint64_t token;
    const char *problem = lock_fleet(sync, valkey, &token);
    Changes notice = RATION__V1__CHANGES__INIT;
    struct stream_position start;
    uint32_t reading = 0;
    if (!problem) {
        notice.starts_snapshot = is_due_for_compaction(sync);
        start = sync->position;
        reading = sync->reading;
        pthread_mutex_unlock(&sync->store.registry->writing);
        problem = append(sync, valkey, token, &notice, (struct outbox){0});
    }
    if (problem || !notice.starts_snapshot || (problem = publish(sync, valkey, reading, true)))
        return problem;
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("XTRIM"));
    request_add_key(&request, HOME_LANE, DIRECTORY_KEY);
    request_add(&request, TEXT("MINID"));
    request_add(&request, text_of(start.id));
    return blocking_call(valkey, &request) ? NULL : valkey_problem(valkey->client);
}

/* If so, it is for the heartbeat to find out whose Valkey this is. */
static bool has_other_identity(const struct account_sync *sync, struct blocking *valkey)
{
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("HGET"));
    request_add_key(&request, HOME_LANE, ROSTER_KEY);
    request_add(&request, TEXT("identity"));
    const redisReply *reply = blocking_call(valkey, &request);
    struct text secret = {(const char *)sync->fleet->store.secret, SECRET_BYTES};
    return reply && reply->str && !memmem(reply->str, reply->len, secret.data, secret.size);
}

const char *account_sync_run(struct account_sync *sync, struct blocking *valkey)
{
    if (has_other_identity(sync, valkey))
        return NULL;
    const char *problem = catch_up(sync, valkey);
    pthread_mutex_lock(&sync->store.registry->writing);
    uint32_t reading = sync->reading;
    bool is_due = is_due_for_compaction(sync);
    bool has_gaps = !problem && sync->has_gaps;
    sync->has_gaps &= !has_gaps;
    pthread_mutex_unlock(&sync->store.registry->writing);
    if (has_gaps && (problem = publish(sync, valkey, reading, false))) {
        pthread_mutex_lock(&sync->store.registry->writing);
        sync->has_gaps = true;
        pthread_mutex_unlock(&sync->store.registry->writing);
    } else if (has_gaps) {
        /* Past what it has just appended, so that a second loss would be noticed. */
        problem = catch_up(sync, valkey);
    }
    return problem || !is_due ? problem : compact(sync, valkey);
}
