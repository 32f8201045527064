/* The stored accounts and keys: numbered rows in LMDB, all of them also in the directory. New rows
 * go at the end, which keeps a large import sequential on disk. What is deleted leaves a
 * record that says so, for exports and for other copies. One thread at a time. */
#pragma once

#include "directory/directory.h"
#include "disk/folder.h"
#include "manage/write.h"

struct registry {
    struct directory *directory;
    struct folder *folder; /* NULL to keep nothing */
    /* Deciding threads never look at what follows. */
    struct map deleted[ACCOUNT_KINDS];
    struct map deleted_keys;
    uint64_t last_row;

    /* In the directory, but not yet on disk. */
    struct arena unsaved_arena;
    struct row *unsaved;
    size_t unsaved_count;
};

/* Logs why it failed. Either way, call registry_free. */
bool registry_load(struct registry *registry, struct directory *directory, struct folder *folder);
void registry_free(struct registry *registry);

/* These find and count deleted ones too. */
struct stored_account *registry_find(const struct registry *registry, enum account_kind kind,
                                     struct text name);
struct stored_key *registry_find_key(const struct registry *registry, struct text hash);
size_t registry_count(const struct registry *registry);

/* Puts the writes on disk, all or none, then into the directory, which takes over their blocks.
 * What they replace is added to `retired`, to be freed by registry_reclaim once no thread can be
 * reading it. Returns LMDB's error. */
int registry_write(struct registry *registry, const struct write *writes, size_t count,
                   struct buffer *retired);
void registry_reclaim(struct registry *registry, struct buffer *retired);

/* For a write that is safe elsewhere: it goes into the directory at once, in place of `old_row`
 * unless that is 0, and to disk with the next registry_save that works. False if it is a key with
 * no holder. */
bool registry_put(struct registry *registry, const struct write *write, uint64_t old_row,
                  struct buffer *retired);
int registry_save(struct registry *registry);

/* A position in a scan is a table and a row. */
#define REGISTRY_ROW_BITS 56

/* The rows on disk from `*position`, which starts at 0 and is 0 again after the last. A page ends
 * with its table. */
int registry_scan(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                  Changes *rows);
