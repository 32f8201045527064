/* The stored accounts and keys: numbered rows in LMDB, all of them also in the directory. New rows
 * go at the end, which keeps a large import sequential on disk. One thread at a time. */
#pragma once

#include "directory/directory.h"
#include "manage/stored.h"
#include "store/folder.h"

struct registry {
    struct directory *directory;
    struct folder *folder;
    /* Deciding threads never look at these two. */
    struct map deleted[ACCOUNT_KINDS];
    struct map key_slots; /* the `slot` of each key that is not revoked */
    uint64_t last_row;
};

/* Logs why it failed. Either way, call registry_free. */
bool registry_load(struct registry *registry, struct directory *directory, struct folder *folder);
void registry_free(struct registry *registry);

/* Finds a deleted one too. */
struct stored_account *registry_find(const struct registry *registry, enum account_kind kind,
                                     struct text name);

/* One row to write. It has an account or a key. */
struct write {
    enum account_kind kind;
    struct stored_account *account;
    struct stored_key *key;
    bool is_removal; /* of one that is in the directory */
};

/* Puts the writes on disk, all or none, then into the directory, which takes over their blocks.
 * What they replace is added to `retired`, to be freed by registry_reclaim once no thread can be
 * reading it. Returns LMDB's error. */
int registry_write(struct registry *registry, const struct write *writes, size_t count,
                   struct buffer *retired);
void registry_reclaim(struct registry *registry, struct buffer *retired);

/* The rows from `*position`, which starts at 0 and is 0 again after the last. */
int registry_export(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                    Records *records);
