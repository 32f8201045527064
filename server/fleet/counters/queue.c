#include "fleet/counters/queue.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdlib.h>

/* A queue up to this long is a burst. Only a longer one is a reason to refuse calls. */
#define BURST_COUNT 2048
#define FAIR_WAIT_NS (60ULL * NS_PER_MS)
/* A queue that stands only adds delay and cache misses, so one that has overflowed is kept to two
 * batches until it is empty. Now and then it may grow, in case no more than that would come. */
#define SHORT_COUNT 1280
#define SHORT_FOR_NS (5000ULL * NS_PER_MS)
#define BYTES_PER_CALL (4 * KIB)
#define CELLS_PER_CALL 8

/* Of a deadline, this is kept for the answer's way back. */
#define MARGIN_DIVISOR 8
#define MIN_MARGIN_NS (2ULL * NS_PER_MS)
#define MAX_MARGIN_NS (100ULL * NS_PER_MS)
/* For a call that Valkey answers, but that never gets through. */
#define LONGEST_WAIT_NS (5000ULL * NS_PER_MS)

void queue_init(struct queue *queue, uint64_t timeout_ms, bool follows_deadlines)
{
    *queue = (struct queue){
        .timeout_ns = timeout_ms * NS_PER_MS,
        .follows_deadlines = follows_deadlines,
        .first_due_ns = UINT64_MAX,
        .max_count = SIZE_MAX,
        .fair_count = SIZE_MAX,
    };
    TAILQ_INIT(&queue->calls);
}

void queue_set_memory(struct queue *queue, uint64_t bytes)
{
    queue->max_count = MIN(MAX(bytes / BYTES_PER_CALL, 2UL * BURST_COUNT), MAX_WAITING_CALLS);
}

static size_t count_of(const struct transaction *transaction)
{
    return 1 + transaction->count / CELLS_PER_CALL;
}

static uint64_t deadline_of(const struct transaction *transaction)
{
    return transaction->patience ? transaction->patience->deadline_ns : 0;
}

void queue_add(struct queue *queue, struct transaction *transaction, uint64_t now_ns,
               uint64_t fleet_ms)
{
    uint64_t wait_ns = MAX(LONGEST_WAIT_NS, 2 * queue->timeout_ns);
    if (deadline_of(transaction)) {
        uint64_t left_ns = deadline_of(transaction) - MIN(deadline_of(transaction), now_ns);
        uint64_t margin_ns = MIN(MAX(left_ns / MARGIN_DIVISOR, MIN_MARGIN_NS), MAX_MARGIN_NS);
        wait_ns = MIN(wait_ns, left_ns - MIN(margin_ns, left_ns / 2));
    }
    struct pending *call = must(malloc(sizeof *call));
    *call = (struct pending){.transaction = transaction,
                             .arrived_ms = fleet_ms,
                             .arrived_ns = now_ns,
                             .due_ns = now_ns + wait_ns};
    TAILQ_INSERT_TAIL(&queue->calls, call, link);
    queue->count += count_of(transaction);
    queue->first_due_ns = MIN(queue->first_due_ns, call->due_ns);
}

void queue_remove(struct queue *queue, struct pending *call)
{
    TAILQ_REMOVE(&queue->calls, call, link);
    queue->count -= count_of(call->transaction);
    arena_free(&call->arena);
    free(call);
    if (!queue->count) {
        queue->first_due_ns = UINT64_MAX;
        queue->short_until_ns = 0;
    }
}

void queue_note_batch(struct queue *queue, uint64_t taken_ns, bool was_full, size_t done_count)
{
    /* A stall says nothing of what it can do. */
    if (taken_ns > queue->timeout_ns / 2)
        return;
    queue->batch_ns = (7 * queue->batch_ns + taken_ns) / 8;
    queue->busy_ns += was_full ? taken_ns : 0;
    queue->busy_done_count += was_full ? done_count : 0;
    if (queue->busy_ns < FAIR_WAIT_NS)
        return;
    queue->fair_count = MAX(queue->busy_done_count * FAIR_WAIT_NS / queue->busy_ns, BURST_COUNT);
    queue->busy_ns /= 2;
    queue->busy_done_count /= 2;
}

/* Since when the one that has been closed longest has been. UINT64_MAX if none is. */
static uint64_t closed_since_ns(const struct availability *availability, uint64_t partitions)
{
    uint64_t since_ns = UINT64_MAX;
    for (partitions &= availability->closed; partitions; partitions &= partitions - 1)
        since_ns = MIN(since_ns, availability->closed_since_ns[__builtin_ctzll(partitions)]);
    return since_ns;
}

static uint64_t stalled_ns(const struct availability *availability, uint64_t partitions,
                           uint64_t now_ns)
{
    return now_ns - MIN(now_ns, closed_since_ns(availability, partitions));
}

bool queue_is_overloaded(struct queue *queue, const struct availability *availability,
                         uint64_t now_ns)
{
    if (queue->count < SHORT_COUNT || stalled_ns(availability, ~availability->away, now_ns) >=
                                          MIN(queue->timeout_ns / 2, FAIR_WAIT_NS))
        return false;
    if (queue->count >= MIN(queue->fair_count, queue->max_count))
        queue->short_until_ns = now_ns + SHORT_FOR_NS;
    return now_ns < queue->short_until_ns;
}

enum fate queue_fate(const struct queue *queue, const struct pending *call, uint64_t partitions,
                     const struct availability *availability, uint64_t now_ns)
{
    const struct patience *patience = call->transaction->patience;
    bool has_deadline = deadline_of(call->transaction);
    uint64_t stall_ns = stalled_ns(availability, partitions, now_ns);
    bool is_stalled = stall_ns >= MIN(queue->timeout_ns / 2, FAIR_WAIT_NS);
    bool is_over_timeout = MIN(stall_ns, now_ns - call->arrived_ns) >= queue->timeout_ns &&
                           !(has_deadline && queue->follows_deadlines);
    if (patience && patience->is_cancelled)
        return FATE_DROP;
    if (partitions & availability->away || is_over_timeout ||
        (is_stalled && queue->count > queue->max_count))
        return FATE_FALL_BACK;
    /* This replica's own queue is no reason to give up exactness. */
    if (!is_stalled && (queue->count >= BURST_COUNT / 2 || !has_deadline))
        return now_ns + (call->batch ? 0 : 2 * queue->batch_ns) >= call->due_ns ? FATE_SHED
                                                                                : FATE_WAIT;
    return now_ns >= call->due_ns ? FATE_FALL_BACK : FATE_WAIT;
}

uint64_t queue_next_due_ns(const struct queue *queue, const struct availability *availability)
{
    uint64_t since_ns = closed_since_ns(availability, UINT64_MAX);
    uint64_t wait_ns = queue->count > queue->max_count ? MIN(queue->timeout_ns / 2, FAIR_WAIT_NS)
                                                       : queue->timeout_ns;
    return since_ns == UINT64_MAX ? queue->first_due_ns
                                  : MIN(queue->first_due_ns, since_ns + wait_ns);
}
