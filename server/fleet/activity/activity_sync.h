/* Shares activity. Each replica posts the rows that it saves to a stream in Valkey, and adds those
 * of the others to its own history, so every history covers the whole fleet. */
#pragma once

#include "observe/activity.h"
#include "valkey/stream.h"

#include <pthread.h>

struct activity_sync {
    uint64_t sender;
    struct script script;
    struct stream_position position;

    pthread_mutex_t lock; /* for what follows */
    STAILQ_HEAD(, posting) unsent;
    size_t unsent_bytes;
};

void activity_sync_init(struct activity_sync *sync, uint64_t sender);
void activity_sync_free(struct activity_sync *sync);

/* An activity_listener. Any thread. */
void activity_sync_post(void *context, const struct history_entry *entries, size_t count);

/* These are for one thread, and leave for later what Valkey or the disk does not take. */
void activity_sync_send(struct activity_sync *sync, struct blocking *valkey);
void activity_sync_fetch(struct activity_sync *sync, struct blocking *valkey,
                         struct activity *activity);
