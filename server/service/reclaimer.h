/* A thread that takes back the memory of counters that no call can reach: a deleted account's, if
 * it had many, and a removed limit's, once room is short. Until then they stay, so that a limit
 * that is put back has lost nothing. */
#pragma once

#include "base/periodic.h"
#include "directory/directory.h"
#include "store/store.h"

struct reclaimer {
    struct store *store;
    struct directory *directory;
    struct periodic periodic;
    uint64_t cleared_policy; /* a hash of the last whose removed limits were cleared */

    pthread_mutex_t lock; /* for what follows */
    struct buffer owners;
};

/* Logs why it failed. */
bool reclaimer_start(struct reclaimer *reclaimer, struct store *store, struct directory *directory);
/* Whether or not it has started. */
void reclaimer_stop(struct reclaimer *reclaimer);

/* Any thread. */
void reclaimer_add_owner(struct reclaimer *reclaimer, uint64_t owner);
