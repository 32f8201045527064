#include "directory/snapshot.h"

#include "base/memory.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

struct retired {
    void *block;
    void (*release)(void *block);
};

struct snapshot {
    _Atomic size_t pin_count;
    struct snapshot *newer;
    /* What was replaced while this was the newest. Its readers, and older ones, may have it. */
    struct buffer retired;
};

static struct snapshot *add_snapshot(struct snapshots *snapshots)
{
    struct snapshot *snapshot = must(calloc(1, sizeof *snapshot));
    *(snapshots->newest ? &snapshots->newest->newer : &snapshots->oldest) = snapshot;
    return snapshots->newest = snapshot;
}

static struct snapshot *newest_of(struct snapshots *snapshots)
{
    return snapshots->newest ? snapshots->newest : add_snapshot(snapshots);
}

struct snapshot *snapshot_pin(struct snapshots *snapshots)
{
    pthread_mutex_lock(&snapshots->lock);
    struct snapshot *snapshot = newest_of(snapshots);
    snapshot->pin_count++;
    pthread_mutex_unlock(&snapshots->lock);
    return snapshot;
}

void snapshot_unpin(struct snapshot *snapshot)
{
    size_t pin_count = snapshot->pin_count--;
    assert(pin_count > 0);
}

void snapshots_retire(struct snapshots *snapshots, void *block, void (*release)(void *block))
{
    if (!block)
        return;
    pthread_mutex_lock(&snapshots->lock);
    buffer_add_bytes(&newest_of(snapshots)->retired, &(struct retired){block, release},
                     sizeof(struct retired));
    pthread_mutex_unlock(&snapshots->lock);
}

void snapshots_collect(struct snapshots *snapshots)
{
    pthread_mutex_lock(&snapshots->lock);
    if (newest_of(snapshots)->retired.size)
        add_snapshot(snapshots);
    struct snapshot *unused = snapshots->oldest;
    while (snapshots->oldest != snapshots->newest && !snapshots->oldest->pin_count)
        snapshots->oldest = snapshots->oldest->newer;
    const struct snapshot *end = snapshots->oldest;
    pthread_mutex_unlock(&snapshots->lock);

    for (struct snapshot *newer; unused != end; unused = newer) {
        newer = unused->newer;
        const struct retired *retired = (const void *)unused->retired.data;
        for (size_t i = 0; i < unused->retired.size / sizeof *retired; i++)
            retired[i].release(retired[i].block);
        buffer_free(&unused->retired);
        free(unused);
    }
}

void snapshots_free(struct snapshots *snapshots)
{
    snapshots_collect(snapshots);
    assert(snapshots->oldest == snapshots->newest && !snapshots->newest->pin_count);
    free(snapshots->newest);
    snapshots->oldest = snapshots->newest = NULL;
}
