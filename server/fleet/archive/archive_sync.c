#include "fleet/archive/archive_sync.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

#define EXCHANGE_KEY TEXT("archive")
#define LIVE_MS (2 * SECOND_MS)
/* A charge that is being written may yet turn out to need taking back. */
#define IN_FLIGHT_MS SECOND_MS
#define FORGETTING_MS SECOND_MS

typedef Ration__V1__ArchiveStatus ArchiveStatus;

EMBED_FILE(archive_sync_source, EMBEDDED_FILE)

struct peer {
    struct text id;
    const ArchiveStatus *status;
    uint64_t age_ms; /* of that status */
    bool has_page;
};

/* One turn. */
struct turn {
    struct archive_sync *sync;
    struct archive *archive;
    struct arena arena;
    ArchiveIndex *index;
    struct text leader;
    struct peer *peers;
    size_t peer_count;
};

static struct instant now(const struct archive_peers *peers)
{
    return fleet_now(CONTAINER_OF(peers, struct archive_sync, peers)->fleet);
}

static bool owes_nothing(const struct archive_sync *sync)
{
    return !sync->fleet->local->counters->usage.area_bytes[AREA_LEDGER];
}

static bool is_verified(const struct fleet *fleet)
{
    for (size_t i = 0; i < (fleet->is_cluster ? LANE_COUNT : 1); i++)
        if (!fleet->partitions[i].verified_ns || fleet->partitions[i].is_away)
            return false;
    return true;
}

/* As blocking_call. */
static const redisReply *post(struct archive_sync *sync, struct text status, bool may_lead)
{
    struct request request = {HOME_LANE, .script = &sync->script};
    request_add_number(&request, 1);
    request_add_key(&request, HOME_LANE, EXCHANGE_KEY);
    request_add_number(&request, sync->id);
    request_add(&request, status);
    request_add_number(&request, may_lead);
    return blocking_call(&sync->valkey, &request);
}

static struct text write_status(const struct archive_sync *sync, struct arena *arena,
                                ArchiveIndex *index, uint64_t collected_until_ms)
{
    return message_bytes(arena,
                         &(ArchiveStatus){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(archive_status)),
                                          index, collected_until_ms, sync->paid_until_ms});
}

static void read_peers(struct turn *turn, const redisReply *reply)
{
    turn->leader = arena_copy(&turn->arena, reply_text(reply_at(reply, 0)));
    for (size_t i = 3; i < reply->elements; i++) {
        const redisReply *entry = reply->element[i];
        const char *problem;
        struct peer peer = {arena_copy(&turn->arena, reply_text(reply_at(entry, 0))),
                            message_decode(&turn->arena, &DESCRIPTOR_OF(archive_status),
                                           reply_text(reply_at(entry, 1)), &problem),
                            (uint64_t)reply_at(entry, 2)->integer, reply_at(entry, 3)->integer};
        if (peer.status)
            *ARENA_PUSH(&turn->arena, turn->peers, turn->peer_count) = peer;
    }
}

/* A leader that has not heard from the last one would give that one's events new ids. */
static void await_statuses(const struct turn *turn, bool had_status)
{
    struct archive_sync *sync = turn->sync;
    uint64_t now_ns = uv_hrtime(), era_ms = sync->fleet->partitions[HOME_LANE].era_ms,
             connected_at_ns = valkey_connected_at_ns(sync->valkey.client, HOME_LANE);
    if (!had_status || era_ms != sync->era_ms || connected_at_ns != sync->connected_at_ns)
        sync->doubted_ns = now_ns;
    sync->era_ms = era_ms;
    sync->connected_at_ns = connected_at_ns;
    uint64_t waited_ms = (now_ns - sync->doubted_ns) / NS_PER_MS;
    size_t heard_count = 1;
    for (size_t i = 0; i < turn->peer_count; i++)
        heard_count += turn->peers[i].age_ms < waited_ms;
    if (heard_count >= sync->fleet->replica_count || waited_ms >= LIVE_MS)
        sync->doubted_ns = 0;
}

static int take_page(struct turn *turn, struct text bytes)
{
    const char *problem;
    const ArchivePage *page =
        message_decode(&turn->arena, &DESCRIPTOR_OF(archive_page), bytes, &problem);
    int error = page ? archive_merge_page(turn->archive, page) : 0;
    return error ? error : archive_read_index(turn->archive, &turn->arena, &turn->index);
}

/* Returns whether the peer lacks anything. */
static bool send_page(struct turn *turn, const struct peer *peer)
{
    uint64_t after_id;
    const ArchiveSeries *series = archive_index_lacks(peer->status->index, turn->index, &after_id);
    ArchivePage page;
    if (!series || peer->has_page ||
        archive_read_page(turn->archive, &turn->arena, series, after_id, &page))
        return series;
    struct script script =
        script_of(TEXT("redis.call('HDEL', KEYS[1], '') return redis.call('HSETNX', KEYS[1], 'p' "
                       ".. ARGV[1], ARGV[2])"));
    struct request request = {HOME_LANE, .script = &script};
    request_add_number(&request, 1);
    request_add_key(&request, HOME_LANE, EXCHANGE_KEY);
    request_add(&request, peer->id);
    request_add(&request, message_bytes(&turn->arena, &page));
    blocking_call(&turn->sync->valkey, &request);
    return true;
}

static struct archive_standing compare(struct turn *turn)
{
    const struct archive_sync *sync = turn->sync;
    uint64_t leader_id, delivered_id = 0;
    bool leads = text_to_number(turn->leader, &leader_id) && leader_id == sync->id,
         has_live_peer = false;
    /* A replica that Valkey has forgotten may still owe. */
    struct archive_standing standing = {
        .is_leader = leads && !sync->doubted_ns,
        .paid_until_ms =
            turn->peer_count + 1 < sync->fleet->replica_count ? 0 : sync->paid_until_ms};
    for (const struct peer *peer = turn->peers; peer && peer < turn->peers + turn->peer_count;
         peer++) {
        standing.paid_until_ms = MIN(standing.paid_until_ms, peer->status->paid_until_ms);
        delivered_id =
            MAX(delivered_id, peer->status->index ? peer->status->index->delivered_id : 0);
        bool is_leader = text_equal(peer->id, turn->leader);
        if (peer->age_ms >= LIVE_MS || !(leads || is_leader))
            continue;
        bool is_behind = send_page(turn, peer),
             is_ahead = archive_index_lacks(turn->index, peer->status->index, &(uint64_t){0});
        has_live_peer = true;
        standing.is_busy |= is_behind || is_ahead;
        standing.is_copied |= !is_behind;
        standing.is_leader &= !is_ahead;
        if (is_leader && !is_ahead)
            standing.complete_until_ms = peer->status->collected_until_ms;
    }
    standing.is_copied |= !has_live_peer;
    if (delivered_id > turn->index->delivered_id)
        archive_note_delivered(turn->archive, delivered_id);
    return standing;
}

struct copies {
    struct arena *arena;
    struct outbox outbox;
};

static void add_copy(void *context, const struct counter_key *key, const struct label *label,
                     struct state value)
{
    (void)label;
    struct copies *copies = context;
    struct outbox_entry entry = {.key = *key,
                                 .bytes = arena_copy(copies->arena, value_open(value, 0).bytes)};
    take_integer(&entry.bytes, EVENT_ORDER_BYTES, &entry.order);
    *ARENA_PUSH(copies->arena, copies->outbox.items, copies->outbox.count) = entry;
}

/* A replica keeps the entries that it has sent to Valkey until they come back in its archive. */
static void forget_archived(struct archive_sync *sync, struct archive *archive)
{
    struct fleet *fleet = sync->fleet;
    if (uv_hrtime() < sync->next_forgetting_ns)
        return;
    for (size_t shard = 0; shard < SHARD_COUNT && fleet->cache->usage.counters[POOL_EVENT];
         shard++) {
        struct arena arena = {0};
        struct copies copies = {.arena = &arena};
        counters_visit(fleet->cache, shard, AREA_EVENTS, add_copy, &copies);
        bool *is_known = ARENA_NEW(&arena, bool, copies.outbox.count);
        if (copies.outbox.count && archive_knows(archive, copies.outbox, is_known) == 0)
            for (size_t i = 0; i < copies.outbox.count; i++)
                if (is_known[i])
                    value_forget_event(fleet, &copies.outbox.items[i].key);
        arena_free(&arena);
    }
    sync->next_forgetting_ns = uv_hrtime() + FORGETTING_MS * NS_PER_MS;
}

static struct archive_standing exchange(struct archive_peers *peers, struct archive *archive,
                                        uint64_t collected_until_ms, bool may_lead)
{
    struct archive_sync *sync = CONTAINER_OF(peers, struct archive_sync, peers);
    struct turn turn = {sync, .archive = archive};
    struct archive_standing standing = {.is_away = true};
    bool is_whole = is_verified(sync->fleet);
    uint64_t wall_ms = fleet_now(sync->fleet).wall_ms;
    if (is_whole && owes_nothing(sync))
        sync->paid_until_ms = wall_ms - IN_FLIGHT_MS;
    const redisReply *reply =
        sync->fleet->is_away || !sync->fleet->partitions[HOME_LANE].verified_ns ||
                archive_read_index(archive, &turn.arena, &turn.index)
            ? NULL
            : post(sync, write_status(sync, &turn.arena, turn.index, collected_until_ms), may_lead);
    if (reply) {
        struct text page = reply_text(reply_at(reply, 1));
        read_peers(&turn, reply);
        await_statuses(&turn, reply_at(reply, 2)->integer);
        standing.error = page.size ? take_page(&turn, page) : 0;
        if (!standing.error) {
            standing = compare(&turn);
            standing.is_busy |= page.size > 0;
        }
        standing.is_away |= !is_whole;
        forget_archived(sync, archive);
    }
    arena_free(&turn.arena);
    return standing;
}

void archive_sync_open(struct archive_sync *sync, struct fleet *fleet, uint64_t replica_id)
{
    *sync = (struct archive_sync){
        {now, exchange}, fleet, replica_id, .script = script_of(archive_sync_source())};
    blocking_open(&sync->valkey, fleet->settings.target, fleet_patience_ms(fleet));
}

void archive_sync_close(struct archive_sync *sync)
{
    blocking_close(&sync->valkey);
}

void archive_sync_leave(struct archive_sync *sync)
{
    struct arena arena = {0};
    post(sync, owes_nothing(sync) ? TEXT("") : write_status(sync, &arena, NULL, 0), false);
    arena_free(&arena);
}
