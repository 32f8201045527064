/* Sends one session's calls to Valkey in batches, one at a time, until each is committed, or has
 * waited too long and falls back. Nothing in it waits. */
#pragma once

#include "fleet/counters/commit.h"
#include "fleet/counters/queue.h"

struct dispatcher {
    struct fleet *fleet;
    struct committer committer;
    struct fallback fallback;
    bool *is_overloaded; /* it keeps this up to date */

    struct queue queue; /* for its owner to initialise */
    struct availability availability;
    bool has_answered; /* for its owner to clear */

    /* No two in one partition, which keeps one outcome for each sender. */
    LIST_HEAD(, batch) in_flight;
    struct batch *awaited; /* the latest of them, until it is answered or set aside */
    struct batch *next;
    uint64_t last_check_ns;
    unsigned blocked_batches;
    uint64_t paused_until_ns;
};

/* Takes over the client. */
void dispatcher_open(struct dispatcher *dispatcher, struct fleet *fleet, struct valkey *client,
                     bool *is_overloaded);
/* The calls that are left fall back. */
void dispatcher_close(struct dispatcher *dispatcher);

void dispatcher_add(struct dispatcher *dispatcher, struct transaction *transaction, uint64_t now_ns,
                    uint64_t fleet_ms);
/* Does all that can be done now. Returns when it has more to do, unless a reply comes first. */
uint64_t dispatcher_advance(struct dispatcher *dispatcher);
/* Only concludes the batches that are answered. Returns a bit for each partition that still owes a
 * reply. */
uint64_t dispatcher_conclude(struct dispatcher *dispatcher, uint64_t now_ns);
