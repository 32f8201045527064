/* POSTs to one URL, on a connection that it keeps. It follows no redirect. For one thread, which
 * waits. */
#pragma once

#include "base/buffer.h"

#include <stdatomic.h>

struct poster {
    void *curl;
    /* Of the last answer; 0 if there was none, or it asked for no wait. */
    long status;
    uint64_t retry_after_ms;
    atomic_bool is_stopping; /* any thread; it ends a POST within a second */
};

/* Call before other threads run. Returns what is wrong with the URL, without repeating it, or NULL.
 * Either way, close it. `ca_file` may be NULL. */
const char *poster_open(struct poster *poster, const char *url, uint64_t timeout_ms,
                        const char *ca_file);
void poster_set_timeout(struct poster *poster, uint64_t timeout_ms);
void poster_close(struct poster *poster);

/* Each header is a whole line. Returns why it was not answered with 2xx, or NULL. */
const char *poster_send(struct poster *poster, struct arena *arena, const char *const *headers,
                        size_t header_count, struct text body);
