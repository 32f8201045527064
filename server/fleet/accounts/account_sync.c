#include "fleet/accounts/account_sync.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/random.h"
#include "fleet/accounts/merge.h"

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

void account_sync_init(struct account_sync *sync)
{
    sync->script = script_of(account_sync_source());
    sync->reading = 1;
}

static void start_over(struct account_sync *sync)
{
    sync->position = (struct stream_position){{0}};
    sync->reading++;
    sync->change_count = 0;
}

/* With `control` held. False once it has reached the end. */
static bool merge_entries(struct account_sync *sync, const redisReply *entries,
                          struct buffer *retired)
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
            merge_changes(sync->registry, changes, sync->reading, retired);
        }
        sync->position = stream_entry_position(reply_at(entries, i));
        arena_free(&arena);
    }
    return entries->elements == ENTRIES_PER_READ;
}

static void reclaim(struct account_sync *sync, struct buffer *retired)
{
    sync->quiesce(sync->context);
    pthread_mutex_lock(sync->control);
    registry_reclaim(sync->registry, retired);
    pthread_mutex_unlock(sync->control);
}

/* `control` is not held while it waits for Valkey, so a writer may get there first. */
static const char *catch_up(struct account_sync *sync, struct blocking *valkey)
{
    for (bool has_more = true; has_more;) {
        pthread_mutex_lock(sync->control);
        struct stream_position from = sync->position;
        pthread_mutex_unlock(sync->control);
        const redisReply *entries =
            stream_read(valkey, DIRECTORY_KEY, &from, false, ENTRIES_PER_READ);
        if (!entries)
            return valkey_problem(valkey->client);
        struct buffer retired = {0};
        pthread_mutex_lock(sync->control);
        has_more =
            strcmp(from.id, sync->position.id) != 0 || merge_entries(sync, entries, &retired);
        registry_save(sync->registry);
        pthread_mutex_unlock(sync->control);
        if (entries->elements > 1)
            reclaim(sync, &retired);
    }
    return NULL;
}

static const char *append(struct account_sync *sync, struct blocking *valkey, uint64_t token,
                          const Changes *changes)
{
    struct arena arena = {0};
    struct request request = {HOME_LANE, .script = &sync->script};
    Ration__V1__Identity identity = RATION__V1__IDENTITY__INIT;
    identity.secret =
        to_wire((struct text){(const char *)sync->fleet->store->secret, SECRET_BYTES});
    identity.steady_shift_ms = sync->fleet->steady_shift_ms;
    request_add_number(&request, 3);
    request_add_key(&request, HOME_LANE, DIRECTORY_KEY);
    request_add_key(&request, HOME_LANE, LOCK);
    request_add_key(&request, HOME_LANE, ROSTER_KEY);
    request_add(&request, (struct text){(const char *)&token, token ? sizeof token : 0});
    request_add(&request, message_bytes(&arena, changes));
    request_add(&request, message_bytes(&arena, &identity));
    arena_free(&arena);
    const redisReply *reply = blocking_call(valkey, &request);
    return !reply           ? valkey_problem(valkey->client)
           : reply->integer ? NULL
                            : "the writers' lock ran out";
}

static const char *take_lock(struct blocking *valkey, uint64_t token)
{
    for (int tries = 0; tries < MAX_LOCK_TRIES; tries++) {
        struct request request = {.lane = HOME_LANE};
        request_add(&request, TEXT("SET"));
        request_add_key(&request, HOME_LANE, LOCK);
        request_add(&request, (struct text){(const char *)&token, sizeof token});
        request_add(&request, TEXT("NX"));
        request_add(&request, TEXT("PX"));
        request_add_number(&request, LOCK_MS);
        const redisReply *reply = blocking_call(valkey, &request);
        if (!reply || reply->type == REDIS_REPLY_STATUS)
            return reply ? NULL : valkey_problem(valkey->client);
        usleep(LOCK_RETRY_US);
    }
    return "other replicas keep writing to the directory";
}

/* With `control` held. */
static bool merge_the_rest(struct account_sync *sync, struct blocking *valkey,
                           struct buffer *retired)
{
    const redisReply *entries;
    do
        entries = stream_read(valkey, DIRECTORY_KEY, &sync->position, false, ENTRIES_PER_READ);
    while (entries && merge_entries(sync, entries, retired));
    return entries;
}

const char *account_sync_lock(struct account_sync *sync, struct blocking *valkey, uint64_t *token,
                              struct buffer *retired)
{
    *token = random_number() | 1;
    const char *problem = take_lock(valkey, *token);
    if (problem)
        return problem;
    pthread_mutex_lock(sync->control);
    if (merge_the_rest(sync, valkey, retired))
        return NULL;
    pthread_mutex_unlock(sync->control);
    return valkey_problem(valkey->client);
}

const char *account_sync_commit(struct account_sync *sync, struct blocking *valkey, uint64_t token,
                                struct change *change, struct buffer *retired)
{
    /* From the clock, so that they still follow the versions that Valkey has lost. */
    uint64_t version =
        MAX(sync->registry->last_row + 1, fleet_now(sync->fleet).wall_ms * VERSIONS_PER_MS);
    const Changes *changes =
        changes_of(change->arena, change->writes, change->write_count, version);
    change_abandon(change);
    const char *problem = append(sync, valkey, token, changes);
    if (problem)
        return problem;
    /* Reading it back moves the position past it, so that its loss would be noticed. */
    merge_the_rest(sync, valkey, retired);
    if (changes->n_changes && sync->registry->last_row < version) {
        merge_changes(sync->registry, changes, 0, retired);
        start_over(sync);
    }
    registry_save(sync->registry);
    return NULL;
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
        pthread_mutex_lock(sync->control);
        int error = registry_save(sync->registry);
        if (!error)
            error = registry_scan(sync->registry, &arena, &position, RECORDS_PER_ENTRY, &changes);
        if (!error && !is_all)
            changes_keep_unmarked(&arena, sync->registry, &changes, reading);
        if (error || sync->reading != reading)
            problem = error ? mdb_strerror(error) : "Valkey lost the directory again";
        pthread_mutex_unlock(sync->control);
        if (!problem && changes.n_changes)
            problem = append(sync, valkey, 0, &changes);
        arena_free(&arena);
    } while (!problem && position);
    return problem;
}

static bool is_due_for_compaction(const struct account_sync *sync)
{
    return sync->change_count > 2 * registry_count(sync->registry) + MIN_COMPACTED_CHANGES;
}

/* Writes every record again, and then drops what came before. Announcing it under the lock keeps
 * the others from doing the same. */
static const char *compact(struct account_sync *sync, struct blocking *valkey)
{
    uint64_t token;
    struct buffer retired = {0};
    const char *problem = account_sync_lock(sync, valkey, &token, &retired);
    Changes notice = RATION__V1__CHANGES__INIT;
    struct stream_position start;
    uint32_t reading = 0;
    if (!problem) {
        notice.starts_snapshot = is_due_for_compaction(sync);
        start = sync->position;
        reading = sync->reading;
        pthread_mutex_unlock(sync->control);
        problem = append(sync, valkey, token, &notice);
    }
    reclaim(sync, &retired);
    if (problem || !notice.starts_snapshot || (problem = publish(sync, valkey, reading, true)))
        return problem;
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("XTRIM"));
    request_add_key(&request, HOME_LANE, DIRECTORY_KEY);
    request_add(&request, TEXT("MINID"));
    request_add(&request, text_of(start.id));
    return blocking_call(valkey, &request) ? NULL : valkey_problem(valkey->client);
}

const char *account_sync_run(struct account_sync *sync, struct blocking *valkey)
{
    const char *problem = catch_up(sync, valkey);
    pthread_mutex_lock(sync->control);
    uint32_t reading = sync->reading;
    bool is_due = is_due_for_compaction(sync);
    pthread_mutex_unlock(sync->control);
    if (!problem && reading != sync->made_up_for &&
        !(problem = publish(sync, valkey, reading, false))) {
        sync->made_up_for = reading;
        /* Past what it has just appended, so that a second loss would be noticed. */
        problem = catch_up(sync, valkey);
    }
    return problem || !is_due ? problem : compact(sync, valkey);
}
