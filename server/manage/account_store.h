/* The seam between changing accounts and storing them. Any thread that may wait. */
#pragma once

#include "manage/change.h"

struct account_store {
    struct registry *registry;
    /* Both return why they failed, as a sentence in the arena, or NULL. */

    /* Waits for other writers, and brings the registry up to date. Unless it fails, it then holds
     * the registry's `writing`. */
    const char *(*begin)(struct account_store *store, struct arena *arena);
    /* Stores what the change has staged, ends it, and lets the next writer in. */
    const char *(*commit)(struct account_store *store, struct change *change);
};

/* The one that keeps them in the registry's own folder. */
struct account_store local_account_store(struct registry *registry);

/* That sentence, for LMDB's error. NULL for none. */
const char *disk_problem(struct arena *arena, int error);
