/* Sends each event as the Standard Webhooks spec says: signed, at least once, in order and with
 * backoff. It reads them from the archive, so a receiver that is away holds up nothing else. */
#pragma once

#include "archive/archiver.h"
#include "wire/poster.h"

struct webhook_status {
    uint64_t backlog;   /* events that the receiver has yet to take; it stops counting at
                           MAX_COUNTED_EVENTS */
    uint64_t oldest_ms; /* when the first of them happened */
    uint64_t failure_count;
    char problem[128]; /* of the last try; empty if it worked */
};

/* Zeroed, there is none. */
struct webhook {
    struct archiver *archiver;
    const char *secret_path;
    struct poster poster;
    struct periodic periodic;
    struct buffer secrets; /* each with its size */
    uint64_t backoff_ms;
    uint64_t next_try_ns;

    pthread_mutex_t lock; /* for what follows */
    struct webhook_status status;
};

/* Replaces `out` by each secret with its size. Or returns what is wrong, and leaves it as it was.
 */
const char *webhook_read_secrets(struct arena *arena, const char *path, struct buffer *out);

/* Before other threads run. Logs why it failed. Either way, call webhook_stop. */
bool webhook_open(struct webhook *webhook, struct archiver *archiver, const char *url,
                  const char *secret_path);
/* Each does nothing if there is none. */
bool webhook_start(struct webhook *webhook);
void webhook_stop(struct webhook *webhook);

/* Any thread. */
struct webhook_status webhook_status(struct webhook *webhook);
