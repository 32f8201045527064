/* All live counters: tables under locks of their own, within a cap on memory. Any thread. */
#pragma once

#include "base/arena.h"
#include "base/memory.h"
#include "store/table.h"

#include <pthread.h>

/* Enough that threads seldom meet, and that resizing or copying one is a short pause. */
#define SHARD_COUNT 1024

struct shard {
    _Alignas(CACHE_LINE_BYTES) pthread_mutex_t lock;
    uint64_t steady_ms; /* the latest time that it has seen, and so the earliest that it accepts */
    struct table tables[AREA_COUNT];
};

struct counters {
    struct shard shards[SHARD_COUNT];
    struct table_usage usage;
    uint64_t max_bytes;
    int64_t share_bytes[COUNTER_CLASSES];
    size_t next_to_expire;
};

struct counters *counters_create(uint64_t max_bytes);
void counters_free(struct counters *counters);

static inline struct shard *counters_shard(struct counters *counters, const struct counter_key *key)
{
    return &counters->shards[(key->bytes[8] | key->bytes[9] << 8) % SHARD_COUNT];
}

static inline struct table *counters_table(struct counters *counters, const struct counter_key *key,
                                           enum counter_class class)
{
    return &counters_shard(counters, key)->tables[class_traits[class].area];
}

/* A new key in the same shard, and in the same place of any other store. */
struct counter_key counter_key_beside(const struct counter_key *key);

/* An expired one is found too. */
struct state counters_copy(struct counters *counters, const struct counter_key *key,
                           enum counter_class class, struct arena *arena);
/* Visits every area of one shard, under its lock. Expired states too. */
void shard_visit(struct shard *shard, table_visit_fn *visit, void *context);

/* New counters stop first, which leaves the others some room to grow. */
bool counters_can_add(const struct counters *counters, enum counter_class class);
bool counters_can_grow(const struct counters *counters, enum counter_class class);

uint64_t counters_total_bytes(const struct counters *counters);

/* Clears the next `shard_count` shards of what has expired. One thread at a time. */
void counters_expire(struct counters *counters, size_t shard_count, uint64_t steady_ms);
