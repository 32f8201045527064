#include "store/counters.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

#define BRIEF_SHARDS_FOR_EACH 10

struct counters *counters_create(uint64_t max_bytes)
{
    struct counters *counters = must(aligned_alloc(_Alignof(struct counters), sizeof *counters));
    memset(counters, 0, sizeof *counters);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        pthread_mutex_init(&counters->shards[i].lock, NULL);
    usage_init(&counters->usage, max_bytes);
    return counters;
}

void counters_free(struct counters *counters)
{
    if (!counters)
        return;
    counters_expire(counters, SHARD_COUNT, LAST_EXPIRY_MS);
    usage_free(&counters->usage);
    free(counters);
}

struct counter_key counter_key_beside(const struct counter_key *key)
{
    struct counter_key beside = *key;
    put_integer((char *)beside.bytes + 1, random_number(), 7);
    put_integer((char *)beside.bytes + 10, random_number(), 2);
    return beside;
}

void shard_visit(struct shard *shard, table_visit_fn *visit, void *context)
{
    pthread_mutex_lock(&shard->lock);
    for (size_t area = 0; area < AREA_COUNT; area++)
        table_visit(&shard->tables[area], visit, context);
    pthread_mutex_unlock(&shard->lock);
}

void counters_visit(struct counters *counters, size_t shard_number, enum store_area area,
                    table_visit_fn *visit, void *context)
{
    struct shard *shard = &counters->shards[shard_number];
    pthread_mutex_lock(&shard->lock);
    table_visit(&shard->tables[area], visit, context);
    pthread_mutex_unlock(&shard->lock);
}

struct state counters_copy(struct counters *counters, const struct counter_key *key,
                           enum counter_class class, struct arena *arena)
{
    struct shard *shard = counters_shard(counters, key);
    pthread_mutex_lock(&shard->lock);
    struct state state = table_find(counters_table(counters, key, class), key);
    state.bytes = arena_copy(arena, state.bytes);
    pthread_mutex_unlock(&shard->lock);
    return state;
}

uint64_t counters_purge(struct counters *counters, const struct purge *purge)
{
    uint64_t count = 0;
    for (struct shard *shard = counters->shards; shard < counters->shards + SHARD_COUNT; shard++) {
        pthread_mutex_lock(&shard->lock);
        count += table_remove(&shard->tables[AREA_COUNTERS], 0, purge, &counters->usage);
        table_shrink(&shard->tables[AREA_COUNTERS]);
        pthread_mutex_unlock(&shard->lock);
    }
    return count;
}

static void expire_shard(struct counters *counters, size_t number, bool is_thorough,
                         uint64_t steady_ms)
{
    struct shard *shard = &counters->shards[number % SHARD_COUNT];
    pthread_mutex_lock(&shard->lock);
    shard->steady_ms = MAX(shard->steady_ms, steady_ms);
    for (size_t area = 0; area < AREA_COUNT; area++) {
        if (is_thorough || area == AREA_BRIEF)
            table_remove(&shard->tables[area], steady_ms, NULL, &counters->usage);
        if (is_thorough)
            table_shrink(&shard->tables[area]);
    }
    pthread_mutex_unlock(&shard->lock);
}

void counters_expire(struct counters *counters, size_t shard_count, uint64_t steady_ms)
{
    for (size_t i = 0; i < shard_count; i++)
        expire_shard(counters, counters->next_to_expire++, true, steady_ms);
    bool has_brief = counters->usage.counters[POOL_BRIEF_ANSWER] ||
                     counters->usage.counters[POOL_BRIEF_CORRECTION];
    for (size_t i = 0; has_brief && i < MIN(shard_count * BRIEF_SHARDS_FOR_EACH, SHARD_COUNT); i++)
        expire_shard(counters, counters->next_brief_to_expire++, false, steady_ms);
}
