/* Who has lately had to share a budget for lack of memory. Any thread. */
#pragma once

#include "base/bounds.h"
#include "decide/decision.h"

#include <pthread.h>

/* Longer than the usual scrape interval. */
#define SHARER_KEPT_MS (2 * MINUTE_MS)

struct sharer {
    struct counter_key key;
    uint64_t owner;
    enum sharing sharing;
    uint64_t expires_ms;
    char who[MAX_NAME_BYTES + sizeof "holder "];
    char limit[MAX_LIMIT_NAME_BYTES + 1];
};

/* Zeroed, it is ready. */
struct sharers {
    pthread_mutex_t lock;
    struct sharer latest[MAX_NAMED_SHARERS];
};

void sharers_note(struct sharers *sharers, const struct decision *decision,
                  const struct match *match);
void sharers_forget(struct sharers *sharers, uint64_t owner);
/* Each name and limit once. */
size_t sharers_list(struct sharers *sharers, uint64_t steady_ms,
                    struct sharer list[MAX_NAMED_SHARERS]);
