#include "store/usage.h"

#include "base/bounds.h"
#include "base/memory.h"

#include <stdlib.h>

/* Once room is short, an owner may take no more than this part of what is left, and a smaller
 * part as that shrinks. So n owners that flood it one after another still leave about 4/n of it. */
#define FAIR_DIVISOR 4

void usage_init(struct usage *usage, uint64_t max_bytes)
{
    *usage = (struct usage){.max_bytes = max_bytes,
                            .owners = must(calloc(POOL_OVERFLOW + 1, sizeof *usage->owners))};
    for (size_t pool = 0; pool < POOL_COUNT; pool++) {
        unsigned sixteenths = pool_traits[pool].sixteenths;
        usage->share_bytes[pool] = sixteenths ? (int64_t)(max_bytes / 16 * sixteenths) : INT64_MAX;
    }
}

void usage_free(struct usage *usage)
{
    free((void *)usage->owners);
}

static int64_t load(const _Atomic int64_t *number)
{
    return atomic_load_explicit(number, memory_order_relaxed);
}

static void add(_Atomic int64_t *number, int64_t amount)
{
    if (amount)
        atomic_fetch_add_explicit(number, amount, memory_order_relaxed);
}

void usage_add(struct usage *usage, enum memory_pool pool, int64_t counters, int64_t bytes)
{
    add(&usage->counters[pool], counters);
    add(&usage->bytes[pool], bytes);
}

static _Atomic int64_t *bucket_of(const struct usage *usage, enum memory_pool pool, uint64_t owner,
                                  bool is_wider)
{
    return &usage->owners[pool][is_wider]
                         [(is_wider ? owner : owner >> WIDER_OWNER_BITS) % OWNER_BUCKETS];
}

void usage_attribute(struct usage *usage, const struct label *label, int64_t bytes)
{
    enum store_area area = label_traits(label)->area;
    if (area == AREA_LEDGER || area == AREA_EVENTS)
        add(&usage->area_bytes[area], bytes);
    for (int is_wider = 0; is_wider < 2 && label_traits(label)->has_owner; is_wider++)
        add(bucket_of(usage, label_traits(label)->pool, label->owner, is_wider), bytes);
}

uint64_t usage_total_bytes(const struct usage *usage)
{
    int64_t total = 0;
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        total += load(&usage->bytes[pool]);
    return (uint64_t)total;
}

int64_t usage_owner_bytes(const struct usage *usage, const struct label *label)
{
    enum memory_pool pool = label_traits(label)->pool;
    return MIN(load(bucket_of(usage, pool, label->owner, false)),
               load(bucket_of(usage, pool, label->owner, true)));
}

bool usage_is_large_owner(const struct usage *usage, const struct label *label)
{
    struct label overflow = {COUNTER_OVERFLOW, .owner = label->owner};
    return usage_owner_bytes(usage, &overflow) > 0 ||
           usage_owner_bytes(usage, label) >
               MAX(load(&usage->bytes[label_traits(label)->pool]) / 64, MIN_LARGE_OWNER_BYTES);
}

struct room usage_room(const struct usage *usage, enum memory_pool pool)
{
    struct room room = {load(&usage->bytes[pool]), usage->share_bytes[pool] / 8 * 7};
    if (pool_traits[pool].is_borrowed)
        room.max_bytes =
            MIN(room.max_bytes,
                (int64_t)usage->max_bytes - (int64_t)usage_total_bytes(usage) + room.used_bytes);
    return room;
}

bool usage_is_high(const struct usage *usage)
{
    for (enum memory_pool pool = 0; pool < POOL_COUNT; pool++) {
        struct room room = usage_room(usage, pool);
        if (room.used_bytes >= room.max_bytes / 2)
            return true;
    }
    return false;
}

bool usage_is_short(const struct usage *usage)
{
    return room_is_short(usage_room(usage, POOL_HOLDER)) ||
           room_is_short(usage_room(usage, POOL_STRANGER)) ||
           room_is_short(usage_room(usage, POOL_OVERFLOW));
}

bool usage_is_outbox_full(const struct usage *usage)
{
    return (uint64_t)load(&usage->bytes[POOL_EVENT]) >=
           MIN(usage->max_bytes / 16, MAX_WAITING_EVENT_BYTES);
}

bool usage_can_grow(const struct usage *usage, enum memory_pool pool)
{
    return load(&usage->bytes[pool]) < usage->share_bytes[pool];
}

static int64_t reserve_of(struct room room, int64_t short_from_eighths)
{
    return room.max_bytes / 8 * (8 - short_from_eighths);
}

static bool is_in_reserve(struct room room, int64_t short_from_eighths)
{
    return room.max_bytes - room.used_bytes <= reserve_of(room, short_from_eighths);
}

static bool is_too_much(int64_t bytes, struct room room, int64_t short_from_eighths)
{
    int64_t left = room.max_bytes - room.used_bytes;
    return is_in_reserve(room, short_from_eighths) &&
           (double)bytes * (double)reserve_of(room, short_from_eighths) * FAIR_DIVISOR >
               (double)left * (double)MAX(left, 0);
}

/* A wider network counts only later, so that a flood from a few of its parts spares the others. */
static bool takes_too_much(const struct usage *usage, const struct label *label, struct room room)
{
    return is_too_much(usage_owner_bytes(usage, label), room, 6) ||
           (label_traits(label)->pool == POOL_STRANGER &&
            is_too_much(load(bucket_of(usage, POOL_STRANGER, label->owner, true)), room, 7));
}

enum sharing usage_sharing(const struct usage *usage, const struct label *label, struct room room)
{
    if (label->class == COUNTER_BALANCE) /* asked only of one that has had no grant */
        room.max_bytes = (int64_t)usage->max_bytes / 4;
    if (!label_traits(label)->has_owner)
        return room_is_full(room) ? SHARING_ALL : SHARING_NONE;
    if (!room_is_full(room) && !takes_too_much(usage, label, room))
        return SHARING_NONE;
    /* Few holders can take too much, so theirs always fit. */
    bool is_network = label->class == COUNTER_NETWORKS_VALUE;
    struct room overflow = usage_room(usage, POOL_OVERFLOW);
    if (room_is_full(overflow) && (is_network || room_is_full(room)))
        return SHARING_ALL;
    return is_network && is_too_much(load(bucket_of(usage, POOL_OVERFLOW, label->owner, true)),
                                     overflow, 6)
               ? SHARING_WIDER_OWNER
               : SHARING_OWNER;
}

bool usage_is_cramped(const struct usage *usage, const struct label *label)
{
    const struct class_traits *traits = label_traits(label);
    if (!usage_can_grow(usage, traits->pool))
        return true;
    if (!traits->has_owner)
        return false;
    /* The room first, since the owner's bytes are two cache misses away. */
    struct room room = usage_room(usage, traits->pool);
    return is_in_reserve(room, 7) && is_too_much(usage_owner_bytes(usage, label), room, 7);
}
