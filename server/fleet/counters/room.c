#include "fleet/counters/room.h"

#include "base/memory.h"
#include "fleet/counters/sweeper.h"

/* This replica's part of it. */
static struct room room_in_valkey(const struct fleet *fleet)
{
    int64_t max_bytes = fleet->valkey_max_bytes / 8 * 7;
    return (struct room){fleet->valkey_used_bytes / fleet->replica_count,
                         max_bytes ? max_bytes / fleet->replica_count : INT64_MAX};
}

struct store_memory room_describe(struct store *store)
{
    struct fleet *fleet = fleet_of(store);
    struct store_memory local = fleet->local->store.methods->memory(&fleet->local->store);
    const struct usage *cache = &fleet->cache->usage;
    struct room valkey = room_in_valkey(fleet);
    return (struct store_memory){
        local.is_high || usage_is_high(cache) || valkey.used_bytes >= valkey.max_bytes / 2,
        local.has_overflow || cache->counters[POOL_OVERFLOW] > 0 || fleet->has_overflow_elsewhere,
        usage_is_short(cache) || room_is_short(valkey),
        usage_is_outbox_full(cache),
    };
}

/* Other replicas close receipts, so what this one remembers only says who has many. */
static enum sharing receipt_sharing(const struct fleet *fleet, const struct label *label)
{
    const struct usage *cache = &fleet->cache->usage;
    struct room room = room_in_valkey(fleet);
    if (!fleet->valkey_max_bytes)
        room.max_bytes = 2 * (int64_t)cache->max_bytes;
    return usage_is_large_owner(cache, label) || !usage_can_grow(cache, POOL_RECEIPT)
               ? usage_sharing(cache, label, room)
               : SHARING_NONE;
}

enum sharing room_sharing(struct store *store, const struct label *label)
{
    struct fleet *fleet = fleet_of(store);
    const struct usage *cache = &fleet->cache->usage;
    enum sharing sharing = fleet->local->store.methods->sharing(&fleet->local->store, label);
    /* Valkey has to keep its version anyway, or a stale copy could be settled again. */
    if (label->class == COUNTER_CLOSED_RECEIPT)
        return SHARING_NONE;
    /* It cannot forget those to make room. */
    if (label->class == COUNTER_TOTALS &&
        cache->area_bytes[AREA_LEDGER] >= (int64_t)cache->max_bytes)
        return SHARING_ALL;
    if (label->class == COUNTER_HOLDERS_RECEIPT)
        return MAX(sharing, receipt_sharing(fleet, label));
    /* Holders are bounded by the directory, and so are the values of those that have only a few. */
    bool is_large = label_traits(label)->has_owner && usage_is_large_owner(cache, label);
    if (label_traits(label)->pool != POOL_HOLDER || is_large)
        sharing =
            MAX(sharing, usage_sharing(cache, label, usage_room(cache, label_traits(label)->pool)));
    return is_large ? MAX(sharing, usage_sharing(cache, label, room_in_valkey(fleet))) : sharing;
}

bool room_is_large_owner(struct store *store, const struct label *label)
{
    struct fleet *fleet = fleet_of(store);
    /* It may be another replica that has seen its values. */
    return fleet->has_overflow_elsewhere || usage_is_large_owner(&fleet->cache->usage, label);
}

const char *room_purge(struct fleet *fleet, struct blocking *valkey, const struct purge *purge,
                       uint64_t *count)
{
    if (!purge->owner && fleet->do_policies_differ)
        return "another replica may still have those limits";
    /* Or the others would put back what they remember. */
    if (purge->owner)
        fleet_announce_purge(fleet, purge);
    counters_purge(fleet->cache, purge);
    return sweeper_purge(fleet, valkey, purge, count);
}
