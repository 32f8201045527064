#include "fleet/membership/roster.h"

#include "base/embed.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdlib.h>
#include <unistd.h>

/* After an outage, the first replica to be back is briefly the only one. */
#define SHRINK_AFTER_MS (5 * SECOND_MS)
#define FIRST_MEMBER_AT 4
#define MAX_LEAD_ERROR_MS 100

EMBED_FILE(roster_source, EMBEDDED_FILE)

static void adopt(struct roster *roster, Ration__V1__Identity *identity)
{
    roster->identity = identity;
    roster->fleet->steady_shift_ms = identity->steady_shift_ms;
    roster->fleet->store.secret = identity->secret.data;
}

static int read_membership(struct database_txn *txn, void *context)
{
    struct roster *roster = context;
    struct text value;
    int error = database_get(txn, TABLE_META, TEXT("fleet"), &value);
    if (error)
        return error;
    const char *problem;
    const Ration__V1__Membership *membership =
        database_take_checksum(&value, 0)
            ? message_decode(&roster->arena, &DESCRIPTOR_OF(membership), value, &problem)
            : NULL;
    if (!membership || !membership->identity || membership->identity->secret.len != SECRET_BYTES)
        return MDB_CORRUPTED;
    adopt(roster, membership->identity);
    roster->fleet->replica_count = MAX(membership->replica_count, 1);
    valkey_target_set_nodes(roster->fleet->settings.target, from_wire(membership->known_nodes));
    /* Its own wall clock may have been set since. */
    const struct clock *clock = roster->fleet->store.clock;
    roster->saved_lead_ms = membership->clock_lead_ms;
    if (membership->clock_lead_ms)
        roster->fleet->clock_offset_ns =
            clock->steady_offset_ns + membership->clock_lead_ms * NS_PER_MS;
    roster->saved_hash = hash_text(value, 0);
    return 0;
}

/* Copies of one folder still tell themselves apart by where they are. */
static uint64_t make_id(struct arena *arena, const struct folder *folder)
{
    char host[HOST_NAME_MAX + 1] = "";
    char path[PATH_MAX];
    gethostname(host, HOST_NAME_MAX);
    return hash_text(
        text_of(arena_printf(arena, "%s:%s", host, realpath(folder->path, path) ? path : "")),
        hash_text((struct text){(const char *)folder->secret, SECRET_BYTES}, 0));
}

bool roster_open(struct roster *roster, struct fleet *fleet, struct folder *folder)
{
    *roster = (struct roster){fleet, folder, .script = script_of(roster_source()),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    roster->id = make_id(&roster->arena, folder);
    if (folder_is_replicas(folder))
        return folder_load(folder, read_membership, roster);
    Ration__V1__Identity *own = message_new(&roster->arena, &DESCRIPTOR_OF(identity));
    own->secret = (ProtobufCBinaryData){SECRET_BYTES, folder->secret};
    adopt(roster, own);
    return true;
}

void roster_close(struct roster *roster)
{
    arena_free(&roster->arena);
    arena_free(&roster->members_arena);
    free(roster->peers);
}

struct saving {
    struct text membership;
    database_fn *also;
};

static int write_membership(struct database_txn *txn, void *context)
{
    const struct saving *saving = context;
    int error = saving->also ? saving->also(txn, NULL) : 0;
    if (!error)
        error = folder_write_format(txn, REPLICA_FORMAT);
    return error
               ? error
               : database_put_checksummed(txn, TABLE_META, TEXT("fleet"), saving->membership, 0, 0);
}

int roster_save(struct roster *roster, database_fn *also)
{
    struct arena arena = {0};
    Ration__V1__Membership membership = RATION__V1__MEMBERSHIP__INIT;
    membership.identity = roster->identity;
    membership.replica_count = roster->fleet->replica_count;
    membership.known_nodes = to_wire(valkey_target_nodes(roster->fleet->settings.target, &arena));
    int64_t lead_ms =
        (roster->fleet->clock_offset_ns - roster->fleet->store.clock->steady_offset_ns) / NS_PER_MS;
    if (!roster->saved_lead_ms || llabs(lead_ms - roster->saved_lead_ms) > MAX_LEAD_ERROR_MS)
        roster->saved_lead_ms = lead_ms | 1; /* 0 is none */
    membership.clock_lead_ms = roster->saved_lead_ms;
    struct text encoded = message_bytes(&arena, &membership);
    uint64_t hash = hash_text(encoded, 0);
    int error = hash == roster->saved_hash
                    ? 0
                    : database_write(roster->folder->database, write_membership,
                                     &(struct saving){encoded, also});
    if (!error)
        roster->saved_hash = hash;
    arena_free(&arena);
    return error;
}

static void take_identity(struct roster *roster, struct arena *arena, struct text bytes)
{
    const char *problem;
    const Ration__V1__Identity *identity =
        message_decode(arena, &DESCRIPTOR_OF(identity), bytes, &problem);
    if (!identity || identity->secret.len != SECRET_BYTES ||
        (text_equal(from_wire(identity->secret), from_wire(roster->identity->secret)) &&
         identity->steady_shift_ms == roster->identity->steady_shift_ms))
        return;
    adopt(roster, message_clone(&roster->arena, identity));
}

static void take_count(struct roster *roster, unsigned count)
{
    struct fleet *fleet = roster->fleet;
    uint64_t now_ms = clock_now(fleet->store.clock).steady_ms;
    if (count >= fleet->replica_count || !roster->fewer_since_ms)
        roster->fewer_since_ms = now_ms;
    if (count > fleet->replica_count || now_ms - roster->fewer_since_ms >= SHRINK_AFTER_MS)
        fleet->replica_count = count;
}

static int compare_members(const void *a, const void *b)
{
    return text_compare(from_wire((*(Ration__V1__Replica *const *)a)->name),
                        from_wire((*(Ration__V1__Replica *const *)b)->name));
}

/* Only time in which Valkey answers counts as a peer's silence. */
static void take_peers(struct roster *roster, const redisReply *reply)
{
    uint64_t now_ms = uv_hrtime() / NS_PER_MS;
    size_t count = 0;
    for (size_t i = 0; i < roster->peer_count; i++) {
        if (roster->fleet->is_away)
            roster->peers[i].heard_ms = now_ms;
        if (now_ms - roster->peers[i].heard_ms < SHRINK_AFTER_MS)
            roster->peers[count++] = roster->peers[i];
    }
    roster->peers =
        must(reallocarray(roster->peers, count + reply->elements, sizeof *roster->peers));
    for (size_t i = FIRST_MEMBER_AT; i < reply->elements; i += 2) {
        struct text field = reply_text(reply_at(reply, i));
        uint64_t id;
        if (!text_take_prefix(&field, "r") || !text_to_number(field, &id) || id == roster->id)
            continue;
        size_t place = 0;
        while (place < count && roster->peers[place].id != id)
            place++;
        roster->peers[place] = (struct roster_peer){id, now_ms};
        count += place == count;
    }
    roster->peer_count = count;
}

/* Returns whether it is news. */
static bool note_purge(struct roster *roster, uint64_t id)
{
    for (size_t i = 0; i < COUNT_OF(roster->seen_purges); i++)
        if (roster->seen_purges[i] == id)
            return false;
    roster->seen_purges[roster->seen_purge_count++ % COUNT_OF(roster->seen_purges)] = id;
    return true;
}

static void take_purges(struct roster *roster, const Ration__V1__Heartbeat *heartbeat)
{
    for (size_t i = 0; i < heartbeat->n_purges; i++) {
        const Ration__V1__Heartbeat__Purge *given = heartbeat->purges[i];
        struct purge purge = {.owner = given->owner};
        for (size_t tag = 0; tag < MIN(given->limits.len, LIMIT_TAGS); tag++)
            purge.limits[tag] = given->limits.data[tag];
        if (note_purge(roster, given->id))
            counters_purge(roster->fleet->cache, &purge);
    }
}

static struct text write_heartbeat(struct roster *roster, struct arena *arena,
                                   const Ration__V1__Replica *self)
{
    struct fleet *fleet = roster->fleet;
    Ration__V1__Heartbeat heartbeat = RATION__V1__HEARTBEAT__INIT;
    heartbeat.replica = (Ration__V1__Replica *)self;
    heartbeat.has_overflow = fleet->cache->usage.counters[POOL_OVERFLOW] > 0;
    pthread_mutex_lock(&fleet->purges_lock);
    for (const struct announced_purge *own = fleet->purges;
         own < fleet->purges + MAX_ANNOUNCED_PURGES; own++) {
        if (!was_lately(own->at_ns))
            continue;
        Ration__V1__Heartbeat__Purge *purge =
            MESSAGE_ADD(arena, &heartbeat, purges, DESCRIPTOR_OF(heartbeat__purge));
        purge->id = own->at_ns ^ roster->id;
        purge->owner = own->purge.owner;
        purge->limits = to_wire((struct text){(const char *)own->purge.limits, LIMIT_TAGS});
        note_purge(roster, purge->id);
    }
    struct text bytes = message_bytes(arena, &heartbeat);
    pthread_mutex_unlock(&fleet->purges_lock);
    return bytes;
}

/* Takes over the arena. */
static void take_members(struct roster *roster, struct arena *arena, const redisReply *reply)
{
    Ration__V1__Replica **members = ARENA_NEW(arena, Ration__V1__Replica *, reply->elements);
    size_t count = 0;
    bool has_overflow = false, do_policies_differ = false;
    for (size_t i = FIRST_MEMBER_AT + 1; i < reply->elements; i += 2) {
        const char *problem;
        struct text description = reply_text(reply_at(reply, i));
        const Ration__V1__Heartbeat *heartbeat =
            message_decode(arena, &DESCRIPTOR_OF(heartbeat), description, &problem);
        if (!heartbeat || !heartbeat->replica)
            continue;
        members[count++] = heartbeat->replica;
        has_overflow |= heartbeat->has_overflow;
        do_policies_differ |= !text_equal(from_wire(heartbeat->replica->policy_version),
                                          from_wire(members[0]->policy_version));
        take_purges(roster, heartbeat);
    }
    roster->fleet->has_overflow_elsewhere = has_overflow;
    roster->fleet->do_policies_differ = do_policies_differ;
    qsort((void *)members, count, sizeof(Ration__V1__Replica *), compare_members);
    take_count(roster, (unsigned)MAX(count, 1));
    pthread_mutex_lock(&roster->lock);
    arena_free(&roster->members_arena);
    roster->members_arena = *arena;
    roster->members = members;
    roster->member_count = count;
    pthread_mutex_unlock(&roster->lock);
}

bool roster_beat(struct roster *roster, struct blocking *valkey, const Ration__V1__Replica *self)
{
    struct arena arena = {0};
    struct request request = {HOME_LANE, .script = &roster->script};
    request_add_number(&request, 2);
    request_add_key(&request, HOME_LANE, ROSTER_KEY);
    request_add_key(&request, HOME_LANE, DIRECTORY_KEY);
    request_add(&request, message_bytes(&arena, roster->identity));
    request_add(&request, text_of(arena_printf(&arena, "r%lu", roster->id)));
    request_add(&request, self ? write_heartbeat(roster, &arena, self) : TEXT(""));
    request_add_number(&request, roster->has_accounts);
    request_add_number(&request, roster->last_beat_ms);
    request_add_number(&request, roster->last_beat_ms ? 0 : roster->last_ledger_ms);
    int64_t asked_ns = clock_boot_ns();
    const redisReply *reply = blocking_call(valkey, &request);
    if (reply)
        roster->refusal = reply->elements                     ? NULL
                          : text_is(reply_text(reply), "old") ? OLD_FLEET
                                                              : FOREIGN_FLEET;
    if (!reply || roster->refusal) {
        roster->fleet->is_away = true;
        roster->fewer_since_ms = 0;
        arena_free(&arena);
        return false;
    }
    if (reply->elements > 2 && reply->element[2]->integer && roster->saved_hash)
        log_error("Valkey came back empty. Accounts are put back, and budgets as far as a "
                  "replica remembers them. Give Valkey `appendonly yes`");
    fleet_set_clock(roster->fleet, reply_at(reply, 0), asked_ns);
    take_identity(roster, &arena, reply_text(reply_at(reply, 1)));
    roster->last_beat_ms = fleet_now(roster->fleet).wall_ms;
    roster->old_replica_count = (unsigned)reply_at(reply, 3)->integer;
    take_peers(roster, reply);
    take_members(roster, &arena, reply);
    roster->fleet->is_away = false;
    return true;
}

const redisReply *roster_size(struct blocking *valkey)
{
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("HLEN"));
    request_add_key(&request, HOME_LANE, ROSTER_KEY);
    return blocking_call(valkey, &request);
}

size_t roster_members(struct roster *roster, struct arena *arena, Ration__V1__Replica ***members)
{
    pthread_mutex_lock(&roster->lock);
    size_t count = roster->member_count;
    *members = ARENA_NEW(arena, Ration__V1__Replica *, count);
    for (size_t i = 0; i < count; i++)
        (*members)[i] = message_clone(arena, roster->members[i]);
    pthread_mutex_unlock(&roster->lock);
    return count;
}
