#include "fleet/counters/recovery.h"

#include "base/embed.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/restoration.h"
#include "fleet/counters/value.h"

#include <stdlib.h>
#include <unistd.h>

/* A value gets its version when its batch begins, and may reach Valkey this much later. */
#define VERSION_LAG_MS (5 * SECOND_MS)
#define BEACON_KEPT_MS DAY_MS
/* Longer than a replica takes to judge a silent node away, and to connect again. */
#define PEER_SILENCE_NS (1500ULL * NS_PER_MS)
/* A replica whose beacon is younger is running, and would have noticed a loss. */
#define FRESH_BEACON_MS 300
#define RESTORED_AT_ONCE 600
#define RESTORING_NS (40ULL * NS_PER_MS)
#define MAX_RESTORING_TRIES 100
#define TRIES_BEFORE_TURN 2

/* After its number and expiry, a beacon has no pages, and then these. */
#define COMPLETE_UNTIL_AT (VERSION_BYTES + EXPIRY_BYTES + PAGE_NUMBER_BYTES)
#define IS_RESTORING_AT (COMPLETE_UNTIL_AT + 8)
_Static_assert(IS_RESTORING_AT + 1 == BEACON_BYTES, "that is all of it");

EMBED_FILE(beacon_source, EMBEDDED_FILE)

void recovery_open(struct recovery *recovery, struct fleet *fleet, struct blocking *valkey,
                   const struct roster *roster)
{
    *recovery = (struct recovery){fleet, valkey, committer_of(fleet, valkey->client),
                                  .script = script_of(beacon_source())};
    recovery->committer.is_restoring = true;
    fleet->replica_id = roster->id;
}

void recovery_close(struct recovery *recovery)
{
    for (size_t i = 0; i < LANE_COUNT; i++)
        free(recovery->partitions[i].peers);
}

static bool has_same_connection(const struct recovery *recovery, unsigned index)
{
    return recovery->partitions[index].connected_at_ns ==
           valkey_connected_at_ns(recovery->valkey->client, index);
}

struct restoring {
    struct recovery *recovery;
    uint64_t partitions;
    LIST_HEAD(, batch) batches; /* the one that takes more is first */
};

static struct batch *new_batch(const struct recovery *recovery)
{
    struct batch *batch = must(calloc(1, sizeof *batch));
    batch->now = fleet_now(recovery->fleet);
    batch->least_version = FIRST_VERSION + (double)(batch->now.wall_ms * ORDERS_PER_MS +
                                                    recovery->committer.id % ORDERS_PER_MS);
    return batch;
}

static void add_if_newer(void *context, const struct counter_key *key, const struct label *label,
                         struct state value)
{
    struct restoring *restoring = context;
    unsigned index = partition_of(restoring->recovery->valkey->client, value_lane(key));
    const struct partition_recovery *own = &restoring->recovery->partitions[index];
    uint64_t until_ms = own->complete_until_ms;
    bool is_newer = until_ms <= VERSION_LAG_MS ||
                    value_version(value) >= (double)((until_ms - VERSION_LAG_MS) * ORDERS_PER_MS);
    struct batch *batch = LIST_FIRST(&restoring->batches);
    struct instant now = batch->now;
    if (!(restoring->partitions >> index & 1) || !is_newer || value.expires_ms <= now.steady_ms)
        return;
    /* A large shard has more than a script can take. */
    if (batch->weight >= 2UL * RESTORED_AT_ONCE) {
        batch = new_batch(restoring->recovery);
        LIST_INSERT_HEAD(&restoring->batches, batch, link);
    }
    if (label_has_lineage(label))
        restoration_add(batch, key, label, value);
    else
        batch_add_known(batch, key, label, value);
}

/* Frees the batch. False if Valkey did not take it all. */
static bool put_back(struct recovery *recovery, struct batch *batch)
{
    bool is_taken = true;
    for (int tries = 0; is_taken && batch->entry_count && tries < MAX_RESTORING_TRIES; tries++) {
        batch_make_groups(batch);
        /* Without a turn, a replica that comes late would never get to write a hot value. */
        for (size_t i = 0; tries >= TRIES_BEFORE_TURN && i < batch->entry_count; i++)
            batch->entries[i]->group->has_retries = batch->entries[i]->restoration != NULL;
        commits_send(&recovery->committer, batch, 0);
        while (commits_are_in_flight(batch))
            uv_run(&recovery->valkey->loop, UV_RUN_ONCE);
        struct batch *blocked = new_batch(recovery);
        bool must_wait = false;
        for (size_t i = 0; i < batch->entry_count; i++) {
            const struct entry *entry = batch->entries[i];
            unsigned index = partition_of(recovery->valkey->client, value_lane(&entry->cell.key));
            is_taken &=
                has_same_connection(recovery, index) && !recovery->fleet->partitions[index].is_full;
            must_wait |= entry->group->is_blocked;
            if (entry->restoration)
                restoration_conclude(blocked, entry);
            else if (entry->group->is_blocked)
                batch_add_known(blocked, &entry->cell.key, &entry->cell.label, entry->made);
        }
        batch_free(batch, NULL);
        batch = blocked;
        if (must_wait)
            usleep(2000); /* for another replica's turn to end */
    }
    if (is_taken && batch->entry_count)
        log_error("Valkey did not let this replica put back %zu values", batch->entry_count);
    batch_free(batch, NULL);
    return is_taken;
}

/* For a short while, so that heartbeats go on. */
static void restore(struct recovery *recovery, uint64_t partitions)
{
    uint64_t end_ns = uv_hrtime() + RESTORING_NS;
    while (recovery->next_shard < SHARD_COUNT && uv_hrtime() < end_ns) {
        struct restoring restoring = {recovery, .partitions = partitions};
        struct batch *first = new_batch(recovery);
        LIST_INSERT_HEAD(&restoring.batches, first, link);
        size_t first_shard = recovery->next_shard;
        while (recovery->next_shard < SHARD_COUNT && first->weight < RESTORED_AT_ONCE)
            shard_visit(&recovery->fleet->cache->shards[recovery->next_shard++], add_if_newer,
                        &restoring);
        bool is_taken = true;
        for (struct batch *batch = LIST_FIRST(&restoring.batches), *next; batch; batch = next) {
            next = LIST_NEXT(batch, link);
            if (is_taken)
                is_taken = put_back(recovery, batch);
            else
                batch_free(batch, NULL);
        }
        if (!is_taken) {
            recovery->next_shard = first_shard;
            return;
        }
    }
    for (unsigned i = 0; i < LANE_COUNT && recovery->next_shard == SHARD_COUNT; i++)
        if (partitions >> i & 1)
            recovery->partitions[i].stage = RECOVERY_AWAITING_PEERS;
}

static void write_beacon(const struct recovery *recovery, struct partition_recovery *own,
                         char beacon[BEACON_BYTES])
{
    struct instant now = fleet_now(recovery->fleet);
    bool is_restoring = own->stage == RECOVERY_RESTORING;
    char *out = put_double(beacon, (double)++own->beacon_number);
    out = put_integer(out, now.steady_ms + BEACON_KEPT_MS, EXPIRY_BYTES);
    out = put_integer(out, 0, PAGE_NUMBER_BYTES);
    *put_integer(out, is_restoring ? own->complete_until_ms : now.wall_ms, 8) = (char)is_restoring;
}

static void add_field(struct request *request, uint64_t replica_id)
{
    char field[sizeof replica_id];
    put_integer(field, replica_id, sizeof field);
    request_add(request, (struct text){field, sizeof field});
}

static struct request beacon_request(struct recovery *recovery, unsigned index,
                                     char beacon[BEACON_BYTES])
{
    struct partition_recovery *own = &recovery->partitions[index];
    struct request request = {index, .script = &recovery->script};
    write_beacon(recovery, own, beacon);
    request_add_number(&request, 1);
    request_add_hash(&request, index);
    add_field(&request, recovery->fleet->replica_id);
    request_add(&request, has_same_connection(recovery, index)
                              ? (struct text){own->beacon, own->beacon_size}
                              : TEXT("none"));
    request_add(&request, (struct text){beacon, BEACON_BYTES});
    request_add_number(&request, recovery->fleet->partitions[index].era_ms);
    for (size_t i = 0; i < own->peer_count; i++)
        add_field(&request, own->peers[i].id);
    return request;
}

/* The next beacon takes it to Valkey, where the others read it. */
static void begin_era(struct fleet *fleet, unsigned index)
{
    struct partition *partition = &fleet->partitions[index];
    partition->era_ms = MAX(partition->era_ms + 1, fleet_now(fleet).wall_ms);
}

/* A rolling restart would otherwise use up the eras that a value keeps. */
static void join_or_begin_era(struct fleet *fleet, unsigned index, const redisReply *beacons)
{
    uint64_t wall_ms = fleet_now(fleet).wall_ms;
    for (size_t i = 1; i < beacons->elements; i++) {
        struct text beacon = reply_text(reply_at(beacons, i));
        if (beacon.size == BEACON_BYTES && !beacon.data[IS_RESTORING_AT] &&
            load_integer(beacon.data + COMPLETE_UNTIL_AT, 8) + FRESH_BEACON_MS > wall_ms)
            return;
    }
    begin_era(fleet, index);
}

static void begin_recovery(struct recovery *recovery, unsigned index, struct text found,
                           const struct roster *roster)
{
    struct partition_recovery *own = &recovery->partitions[index];
    recovery->fleet->partitions[index].verified_ns = 0;
    bool is_ours = found.size == BEACON_BYTES;
    uint64_t found_number = is_ours ? (uint64_t)load_double(found.data) : 0;
    if (found_number < recovery->fleet->partitions[index].beacon)
        log_error("Valkey has lost writes. The replicas put back what they remember");
    own->may_join_era = !recovery->fleet->partitions[index].beacon;
    if (!own->may_join_era)
        begin_era(recovery->fleet, index);
    own->stage = RECOVERY_RESTORING;
    own->connected_at_ns = valkey_connected_at_ns(recovery->valkey->client, index);
    own->begun_ns = uv_hrtime();
    own->complete_until_ms = is_ours ? load_integer(found.data + COMPLETE_UNTIL_AT, 8) : 0;
    own->beacon_number = MAX(MAX(own->beacon_number, found_number), (uint64_t)FIRST_VERSION);
    own->beacon_size = MIN(found.size, BEACON_BYTES);
    text_put(own->beacon, (struct text){found.data, own->beacon_size});

    own->peers = must(reallocarray(own->peers, roster->peer_count + 1, sizeof *own->peers));
    for (own->peer_count = 0; own->peer_count < roster->peer_count; own->peer_count++)
        own->peers[own->peer_count] =
            (struct awaited_peer){.id = roster->peers[own->peer_count].id};
    recovery->next_shard = 0;
}

/* Keeps those that are still to be waited for. */
static void check_peers(struct partition_recovery *own, const redisReply *beacons, uint64_t now_ns)
{
    size_t kept = 0;
    for (size_t i = 0; i < own->peer_count; i++) {
        struct awaited_peer peer = own->peers[i];
        struct text beacon = reply_text(reply_at(beacons, 1 + i));
        uint64_t hash = hash_text(beacon, 0) | 1;
        bool has_renewed = peer.beacon_hash && hash != peer.beacon_hash &&
                           beacon.size == BEACON_BYTES && !beacon.data[IS_RESTORING_AT];
        if (hash != peer.beacon_hash)
            peer = (struct awaited_peer){peer.id, hash, now_ns};
        if (!has_renewed && now_ns - peer.changed_ns < PEER_SILENCE_NS)
            own->peers[kept++] = peer;
    }
    own->peer_count = kept;
}

/* Returns whether it has work under way. */
static bool take_reply(struct recovery *recovery, unsigned index, const redisReply *reply,
                       const char beacon[BEACON_BYTES], const struct roster *roster,
                       uint64_t asked_ns)
{
    struct partition_recovery *own = &recovery->partitions[index];
    struct partition *partition = &recovery->fleet->partitions[index];
    if (!reply || reply->type != REDIS_REPLY_ARRAY) {
        partition->is_away = !valkey_is_reachable(recovery->valkey->client, index);
        return !partition->is_away;
    }
    const redisReply *beacons = reply_at(reply, 1);
    struct text found = reply_text(reply_at(beacons, 0));
    partition->era_ms = MAX(partition->era_ms, (uint64_t)reply_at(reply, 2)->integer);
    if (!has_same_connection(recovery, index) ||
        !text_equal(found, (struct text){own->beacon, own->beacon_size})) {
        /* With no beacon there, only the roster can tell whose Valkey it is. */
        partition->is_away = !found.size && recovery->fleet->is_away;
        if (!partition->is_away)
            begin_recovery(recovery, index, found, roster);
        return !partition->is_away;
    }
    memcpy(own->beacon, beacon, own->beacon_size = BEACON_BYTES);
    partition->beacon = own->beacon_number;
    fleet_note_full(recovery->fleet, index, reply_at(reply, 0)->integer);
    if (own->may_join_era)
        join_or_begin_era(recovery->fleet, index, beacons);
    own->may_join_era = false;
    check_peers(own, beacons, asked_ns);
    if (own->stage == RECOVERY_AWAITING_PEERS && !own->peer_count)
        own->stage = RECOVERY_DONE;
    bool is_done = own->stage == RECOVERY_DONE;
    if (is_done)
        partition->verified_ns = asked_ns;
    partition->is_away =
        !is_done && asked_ns - own->begun_ns > fleet_patience_ms(recovery->fleet) * NS_PER_MS;
    return !is_done && !partition->is_full;
}

bool recovery_run(struct recovery *recovery, const struct roster *roster)
{
    struct fleet *fleet = recovery->fleet;
    const struct valkey *client = recovery->valkey->client;
    if (roster->refusal || !roster->last_beat_ms) {
        for (size_t i = 0; i < LANE_COUNT; i++) {
            fleet->partitions[i].verified_ns = 0;
            fleet->partitions[i].is_away = true;
        }
        return false;
    }
    uint64_t to_restore = 0;
    for (unsigned i = 0; i < partition_count(client); i++)
        if (recovery->partitions[i].stage == RECOVERY_RESTORING &&
            has_same_connection(recovery, i) && !fleet->partitions[i].is_full)
            to_restore |= 1ULL << i;
    if (to_restore & ~recovery->restoring)
        recovery->next_shard = 0;
    if ((recovery->restoring = to_restore))
        restore(recovery, to_restore);

    unsigned count = partition_count(client);
    fleet->is_cluster = count > 1;
    struct request requests[LANE_COUNT];
    redisReply *replies[LANE_COUNT];
    char beacons[LANE_COUNT][BEACON_BYTES];
    for (unsigned i = 0; i < count; i++)
        requests[i] = beacon_request(recovery, i, beacons[i]);
    uint64_t asked_ns = uv_hrtime();
    blocking_call_each(recovery->valkey, requests, replies, count);
    bool is_busy = false;
    for (unsigned i = 0; i < count; i++) {
        is_busy |= take_reply(recovery, i, replies[i], beacons[i], roster, asked_ns);
        buffer_free(&requests[i].words);
        freeReplyObject(replies[i]);
    }
    return is_busy;
}
