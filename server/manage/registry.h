/* The stored accounts, keys and grants: numbered rows in LMDB, all of them also in the directory.
 * New rows go at the end, which keeps a large import sequential on disk. What is deleted leaves a
 * record that says so, for exports and for other copies. */
#pragma once

#include "directory/directory.h"
#include "disk/folder.h"
#include "manage/name_index.h"
#include "manage/write.h"
#include "store/transaction.h"

/* Entries on their way to the archive. */
struct outbox {
    struct outbox_entry {
        struct counter_key key;
        uint64_t order;    /* as that of a store's event */
        struct text bytes; /* an ArchiveEntry */
    } * items;
    size_t count;
};

struct registry {
    struct directory *directory;
    struct folder *folder; /* NULL to keep nothing */

    /* Held to change the stored accounts or the policy, and perhaps across I/O. It guards what
     * follows, up to the next lock. */
    pthread_mutex_t writing;
    struct map deleted[ACCOUNT_KINDS];
    struct map deleted_keys;
    struct map grants;
    uint64_t last_row;
    uint64_t last_order; /* in the outbox */
    /* One that is being checked against the stored accounts, and whether a write has since made
     * that check void. */
    const struct policy *next_policy;
    bool may_not_fit;

    /* Held briefly, to walk or change a holder's list of keys, and for `unsaved`. */
    pthread_mutex_t lock;
    struct unsaved_rows *unsaved; /* in the directory, but not yet on disk */

    pthread_mutex_t saving;
    struct unsaved_rows *being_saved; /* the older ones, until the disk takes them */

    struct name_index names[ACCOUNT_KINDS];
    struct name_index members;

    /* For any thread. */
    _Atomic size_t account_counts[ACCOUNT_KINDS];
    _Atomic size_t key_count;
    _Atomic size_t record_count; /* with the deleted ones */
    atomic_bool may_have_outbox;
};

/* Logs why it failed. Either way, call registry_free. */
bool registry_load(struct registry *registry, struct directory *directory, struct folder *folder);
void registry_free(struct registry *registry);

/* These find deleted ones too. They and the next two need `writing`. */
struct stored_account *registry_find(const struct registry *registry, enum account_kind kind,
                                     struct text name);
struct stored_key *registry_find_key(const struct registry *registry, struct text hash);
/* The record that the write would replace. False if there is none. */
bool registry_find_old(const struct registry *registry, const struct write *write,
                       struct write *old);

/* Puts the writes on disk, all or none, then into the directory, which takes over their blocks. The
 * entries go with them, into the outbox. Returns LMDB's error. */
int registry_write(struct registry *registry, const struct write *writes, size_t count,
                   struct outbox entries);
/* Any thread. Both return LMDB's error. */
int registry_read_outbox(struct registry *registry, struct arena *arena, struct outbox *outbox);
int registry_clear_outbox(struct registry *registry, uint64_t through_order);

/* For a write that is safe elsewhere: it goes into the directory at once, in place of `old_row`
 * unless that is 0, and to disk with the next registry_save that works. False if it is a key with
 * no holder. Call registry_end_puts after the last. */
bool registry_put(struct registry *registry, const struct write *write, uint64_t old_row);
void registry_end_puts(struct registry *registry);
/* Any thread. Returns LMDB's error. */
int registry_save(struct registry *registry);

/* A position in a scan is a table and a row. */
#define REGISTRY_ROW_BITS 56

/* Saves, and gives the rows from `*position`, which starts at 0 and is 0 again after the last. A
 * page ends with its table. */
int registry_scan(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                  Changes *rows);

/* Between registry.c and registry_rows.c. The first puts a write into memory alone, and is false if
 * it is a key with no holder. */
bool registry_publish(struct registry *registry, const struct write *write);
void registry_drop_unsaved(struct registry *registry);
