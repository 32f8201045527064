/* A session's calls that are not done yet: how many it takes on, and how long each waits for what.
 * It goes by the times that it is given. */
#pragma once

#include "fleet/counters/batch.h"

/* How the partitions stand for one session. Each mask has a bit for each. */
struct availability {
    uint64_t away;   /* calls that need one fall back at once */
    uint64_t closed; /* it owes a reply, or has yet to be verified */
    uint64_t closed_since_ns[LANE_COUNT];
};

struct queue {
    TAILQ_HEAD(, pending) calls; /* the oldest first */
    size_t count;                /* one with many cells counts as several */
    uint64_t timeout_ns;
    bool follows_deadlines;
    uint64_t first_due_ns; /* no later than the true one */

    size_t max_count;  /* for the sake of memory */
    size_t fair_count; /* as many as it gets through in good time */
    uint64_t short_until_ns;
    uint64_t batch_ns; /* how long one usually takes */
    uint64_t busy_ns;
    size_t busy_done_count;
};

enum fate {
    FATE_WAIT,
    FATE_FALL_BACK,
    FATE_SHED,
    FATE_DROP, /* its caller has left */
};

void queue_init(struct queue *queue, uint64_t timeout_ms, bool follows_deadlines);
/* Its part of what all calls may take. */
void queue_set_memory(struct queue *queue, uint64_t bytes);
void queue_add(struct queue *queue, struct transaction *transaction, uint64_t now_ns,
               uint64_t fleet_ms);
/* Frees the call. */
void queue_remove(struct queue *queue, struct pending *call);

void queue_note_batch(struct queue *queue, uint64_t taken_ns, bool was_full, size_t done_count);
/* Valkey answers, but more calls would not get their turn in time. */
bool queue_is_overloaded(struct queue *queue, const struct availability *availability,
                         uint64_t now_ns);

/* `partitions` are those that the call needs. */
enum fate queue_fate(const struct queue *queue, const struct pending *call, uint64_t partitions,
                     const struct availability *availability, uint64_t now_ns);
/* No call's time runs out before this. */
uint64_t queue_next_due_ns(const struct queue *queue, const struct availability *availability);
