/* How much memory each pool and each owner takes, and who has to share when it is short. Any
 * thread. */
#pragma once

#include "store/counter.h"

#include <stdatomic.h>

#define OWNER_BUCKETS 32768
#define MIN_LARGE_OWNER_BYTES 65536

struct usage {
    _Atomic int64_t counters[POOL_COUNT];
    _Atomic int64_t bytes[POOL_COUNT];
    _Atomic int64_t area_bytes[AREA_COUNT]; /* only of the ledger and the events */
    _Atomic uint64_t lapsed_receipts;
    uint64_t max_bytes;
    int64_t share_bytes[POOL_COUNT];
    /* By pool, then by each part of the owner. Owners that meet in a bucket seem larger, never
     * smaller. */
    _Atomic int64_t (*owners)[2][OWNER_BUCKETS];
};

void usage_init(struct usage *usage, uint64_t max_bytes);
void usage_free(struct usage *usage);

void usage_add(struct usage *usage, enum memory_pool pool, int64_t counters, int64_t bytes);
/* To its owner, and its area. */
void usage_attribute(struct usage *usage, const struct label *label, int64_t bytes);

uint64_t usage_total_bytes(const struct usage *usage);
int64_t usage_owner_bytes(const struct usage *usage, const struct label *label);
/* It takes over a 64th of what its pool holds, and more than a few counters, or has an overflow. */
bool usage_is_large_owner(const struct usage *usage, const struct label *label);

/* How much of a pool is used, and how much may be before it takes no new values. That leaves those
 * that it has some room to grow. */
struct room {
    int64_t used_bytes;
    int64_t max_bytes;
};

struct room usage_room(const struct usage *usage, enum memory_pool pool);
static inline bool room_is_full(struct room room)
{
    return room.used_bytes >= room.max_bytes;
}
/* Whether any pool is half full. Until then, nobody shares. */
bool usage_is_high(const struct usage *usage);
static inline bool room_is_short(struct room room)
{
    return room.used_bytes >= room.max_bytes / 8 * 5;
}
/* Whether any pool of counters is. */
bool usage_is_short(const struct usage *usage);
bool usage_is_outbox_full(const struct usage *usage);
bool usage_can_grow(const struct usage *usage, enum memory_pool pool);

/* With whom a new value would have to share, if this is the room for it. */
enum sharing usage_sharing(const struct usage *usage, const struct label *label, struct room room);
/* Whether its state should rather count conservatively than grow. */
bool usage_is_cramped(const struct usage *usage, const struct label *label);
