/* Who is in the fleet, and what they agree on: the secret and the clock. One thread beats, and one
 * saves; any may ask for the members. */
#pragma once

#include "disk/folder.h"
#include "fleet/membership/fleet.h"
#include "wire/admin.h"

#define FOREIGN_FLEET                                                                             \
    "this address: it has the accounts of another fleet than the data folder does. Use an empty " \
    "--data folder; to carry accounts over, serve this one on an empty Valkey, then `ration "     \
    "export` and `ration import`"
#define OLD_FLEET                                                                               \
    "this address: replicas of version 0.1.0 are using it. Stop them all, and then start this " \
    "version"

struct roster {
    struct fleet *fleet;
    struct folder *folder;
    uint64_t id; /* the same after a restart */
    struct script script;
    struct arena arena; /* every identity so far, since a call may still use an old secret */
    _Atomic(Ration__V1__Identity *) identity;
    _Atomic uint64_t saved_hash;
    int64_t saved_lead_ms;
    bool has_accounts; /* set by the caller; they may not be merged into another fleet's */
    uint64_t
        last_ledger_ms;    /* likewise: when the newest balance or total on its disk was written */
    const char *refusal;   /* why the last heartbeat that was answered did not let it join */
    uint64_t last_beat_ms; /* in Valkey's time; 0 until one has */
    _Atomic unsigned old_replica_count;
    /* The other replicas that have lately been heard of. */
    struct roster_peer {
        uint64_t id;
        uint64_t heard_ms;
    } * peers;
    size_t peer_count;
    uint64_t seen_purges[64];
    size_t seen_purge_count;
    uint64_t fewer_since_ms;

    pthread_mutex_t lock; /* for what follows */
    struct arena members_arena;
    Ration__V1__Replica **members;
    size_t member_count;
};

/* Takes the identity that the folder has, or else proposes its own. Logs why it failed. Either way,
 * call roster_close. */
bool roster_open(struct roster *roster, struct fleet *fleet, struct folder *folder);
void roster_close(struct roster *roster);

/* Announces this replica, or with NULL withdraws it, and takes the fleet's identity, clock and
 * size. False if Valkey did not answer, or refused. */
bool roster_beat(struct roster *roster, struct blocking *valkey, const Ration__V1__Replica *self);

/* Stores what it needs to start without Valkey, which makes the folder a replica's, in one
 * transaction with `also` unless that is NULL. Returns LMDB's error. */
int roster_save(struct roster *roster, database_fn *also);

/* 0 if no replica has used this Valkey. As blocking_call. */
const redisReply *roster_size(struct blocking *valkey);

/* As of the last heartbeat that was answered, by name. */
size_t roster_members(struct roster *roster, struct arena *arena, Ration__V1__Replica ***members);
