/* Who is in the fleet, and what they agree on: the secret and the clock. One thread beats, and one
 * saves; any may ask for the members. */
#pragma once

#include "disk/folder.h"
#include "fleet/membership/fleet.h"
#include "wire/admin.h"

struct roster {
    struct fleet *fleet;
    struct folder *folder;
    uint64_t id; /* the same after a restart */
    struct script script;
    struct arena arena; /* every identity so far, since a call may still use an old secret */
    _Atomic(Ration__V1__Identity *) identity;
    _Atomic uint64_t saved_hash;
    bool has_accounts;      /* set by the caller; they may not be merged into another fleet's */
    atomic_bool is_foreign; /* the last heartbeat met such a fleet */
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
 * size. False if Valkey did not answer, or is another fleet's. */
bool roster_beat(struct roster *roster, struct blocking *valkey, const Ration__V1__Replica *self);

/* Stores what it needs to start without Valkey, which makes the folder a replica's, in one
 * transaction with `also` unless that is NULL. Returns LMDB's error. */
int roster_save(struct roster *roster, database_fn *also);

/* 0 if no replica has used this Valkey. As blocking_call. */
const redisReply *roster_size(struct blocking *valkey);

/* As of the last heartbeat that was answered, by name. */
size_t roster_members(struct roster *roster, struct arena *arena, Ration__V1__Replica ***members);
