#include "store/counters.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

struct counters *counters_create(uint64_t max_bytes)
{
    struct counters *counters = must(aligned_alloc(_Alignof(struct counters), sizeof *counters));
    memset(counters, 0, sizeof *counters);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        pthread_mutex_init(&counters->shards[i].lock, NULL);
    counters->max_bytes = max_bytes;
    for (size_t class = 0; class < COUNTER_CLASSES; class ++) {
        unsigned sixteenths = class_traits[class].sixteenths;
        counters->share_bytes[class] =
            sixteenths ? (int64_t)(max_bytes / 16 * sixteenths) : INT64_MAX;
    }
    return counters;
}

void counters_free(struct counters *counters)
{
    if (counters)
        counters_expire(counters, SHARD_COUNT, LAST_EXPIRY_MS);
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

static int64_t used_bytes(const struct counters *counters, unsigned class)
{
    return atomic_load_explicit(&counters->usage.bytes[class], memory_order_relaxed);
}

bool counters_can_add(const struct counters *counters, enum counter_class class)
{
    return used_bytes(counters, class) < counters->share_bytes[class] / 8 * 7;
}

bool counters_can_grow(const struct counters *counters, enum counter_class class)
{
    return used_bytes(counters, class) < counters->share_bytes[class];
}

uint64_t counters_total_bytes(const struct counters *counters)
{
    int64_t total = 0;
    for (unsigned class = 0; class < COUNTER_CLASSES; class ++)
        total += used_bytes(counters, class);
    return (uint64_t)total;
}

void counters_expire(struct counters *counters, size_t shard_count, uint64_t steady_ms)
{
    for (size_t i = 0; i < shard_count; i++) {
        struct shard *shard = &counters->shards[counters->next_to_expire++ % SHARD_COUNT];
        pthread_mutex_lock(&shard->lock);
        shard->steady_ms = MAX(shard->steady_ms, steady_ms);
        for (size_t area = 0; area < AREA_COUNT; area++)
            table_expire(&shard->tables[area], steady_ms, &counters->usage);
        pthread_mutex_unlock(&shard->lock);
    }
}
