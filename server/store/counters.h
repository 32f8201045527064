/* All live counters: tables under locks of their own, within a cap on memory. Any thread. */
#pragma once

#include "base/arena.h"
#include "base/memory.h"
#include "store/table.h"

#include <pthread.h>

/* Enough that threads seldom meet, and that resizing or copying one is a short pause. */
#define SHARD_COUNT 1024
_Static_assert(SHARD_COUNT == LIMIT_TAGS, "a table keeps a tag in the bits that choose its shard");

struct shard {
    _Alignas(CACHE_LINE_BYTES) pthread_mutex_t lock;
    uint64_t steady_ms; /* the latest time that it has seen, and so the earliest that it accepts */
    struct table tables[AREA_COUNT];
};

struct counters {
    struct shard shards[SHARD_COUNT];
    struct usage usage;
    size_t next_to_expire;
    size_t next_brief_to_expire;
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
/* Visits one area of a shard, under its lock. */
void counters_visit(struct counters *counters, size_t shard_number, enum store_area area,
                    table_visit_fn *visit, void *context);
/* Visits every area of one shard, under its lock. Expired states too. */
void shard_visit(struct shard *shard, table_visit_fn *visit, void *context);

/* Returns how many it removed. */
uint64_t counters_purge(struct counters *counters, const struct purge *purge);

/* Clears the next `shard_count` shards of what has expired, and many more of what is brief. One
 * thread at a time. */
void counters_expire(struct counters *counters, size_t shard_count, uint64_t steady_ms);
