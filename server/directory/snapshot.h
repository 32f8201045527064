/* Keeps what a writer replaces alive for as long as a reader may be using it. A reader pins the
 * newest snapshot, and all that it then finds lasts until it unpins. Any thread; none ever waits
 * for a reader. */
#pragma once

#include "base/buffer.h"

#include <pthread.h>

struct snapshot;

/* Zeroed, it is ready. */
struct snapshots {
    pthread_mutex_t lock;
    struct snapshot *oldest;
    struct snapshot *newest;
};

struct snapshot *snapshot_pin(struct snapshots *snapshots);
void snapshot_unpin(struct snapshot *snapshot);

/* For a block that no new reader can find. It may be NULL. */
void snapshots_retire(struct snapshots *snapshots, void *block, void (*release)(void *block));
/* Releases what was retired and is no longer in use. Call it after writing, and now and then. */
void snapshots_collect(struct snapshots *snapshots);
/* After the last reader. */
void snapshots_free(struct snapshots *snapshots);
