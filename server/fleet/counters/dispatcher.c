#include "fleet/counters/dispatcher.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

#include <assert.h>
#include <stdlib.h>

/* Valkey takes a millisecond or two for this, so a busy replica does not make it look slow. */
#define MAX_BATCH_WEIGHT 600
#define MAX_BATCH_CALLS_IN_FLIGHT 4096
#define BLOCKED_BATCHES_BEFORE_PAUSE 8
/* After this, a batch that a slow shard holds up no longer holds up the other shards' calls. */
#define MIN_SET_ASIDE_NS (20ULL * NS_PER_MS)
#define POLL_NS NS_PER_MS

void dispatcher_open(struct dispatcher *dispatcher, struct fleet *fleet, struct valkey *client,
                     bool *is_overloaded)
{
    *dispatcher = (struct dispatcher){fleet, committer_of(fleet, client), fallback_open(fleet),
                                      is_overloaded, .next = must(calloc(1, sizeof(struct batch)))};
}

static void note_load(struct dispatcher *dispatcher, uint64_t now_ns)
{
    *dispatcher->is_overloaded =
        queue_is_overloaded(&dispatcher->queue, &dispatcher->availability, now_ns);
    if (*dispatcher->is_overloaded)
        dispatcher->fleet->last_overload_ns = now_ns;
}

void dispatcher_add(struct dispatcher *dispatcher, struct transaction *transaction, uint64_t now_ns,
                    uint64_t fleet_ms)
{
    for (const struct cell *cell = transaction->cells;
         cell < transaction->cells + transaction->count; cell++)
        table_prefetch(counters_table(dispatcher->fleet->cache, &cell->key, cell->label.class),
                       &cell->key);
    queue_add(&dispatcher->queue, transaction, now_ns, fleet_ms);
    note_load(dispatcher, now_ns);
}

static void finish(struct dispatcher *dispatcher, struct pending *call)
{
    struct transaction *transaction = call->transaction;
    assert(!call->batch);
    queue_remove(&dispatcher->queue, call);
    dispatcher->has_answered = true;
    if (transaction->done)
        transaction->done(transaction);
}

static bool has_role(const struct transaction *transaction, enum cell_role role)
{
    for (size_t i = 0; i < transaction->count; i++)
        if (cell_role(&transaction->cells[i]) == role)
            return true;
    return false;
}

static bool can_fall_back(const struct transaction *transaction)
{
    return !transaction->needs_certainty;
}

/* `partitions` are those to blame. */
static void give_up(struct dispatcher *dispatcher, struct pending *call, enum fate fate,
                    uint64_t partitions)
{
    static const char *const failures[] = {
        [FATE_FALL_BACK] = "Valkey cannot be used just now",
        [FATE_SHED] = OVERLOADED,
        [FATE_DROP] = "the call was cancelled",
    };
    struct transaction *transaction = call->transaction;
    bool falls_back = fate == FATE_FALL_BACK && can_fall_back(transaction);
    /* A retry would get the answer that goes with the charge. */
    bool do_charges_stand =
        !falls_back && (transaction->is_repeatable || has_role(transaction, ROLE_ANSWER));
    /* The very slots that it has sent, which are then not to be given back. */
    bool takes_same_slots = call->batch && falls_back &&
                            fleet_now(dispatcher->fleet).steady_ms <= call->batch->now.steady_ms;
    if (call->batch && transaction->may_defer)
        batch_release_with_receipt(call);
    else if (call->batch && (do_charges_stand || takes_same_slots))
        batch_release(call, do_charges_stand);
    else if (call->batch)
        batch_abandon(call);
    if (falls_back) {
        fleet_note_fallback(dispatcher->fleet, partitions);
        fallback_run(&dispatcher->fallback, transaction);
    } else {
        transaction->failure = failures[fate];
    }
    finish(dispatcher, call);
}

static uint64_t partitions_of(const struct dispatcher *dispatcher,
                              const struct transaction *transaction)
{
    if (!valkey_is_cluster(dispatcher->committer.client))
        return 1ULL << HOME_LANE;
    uint64_t partitions = 0;
    for (size_t i = 0; i < transaction->count; i++)
        partitions |= 1ULL << value_lane(&transaction->cells[i].key);
    return partitions;
}

/* Returns whether the call is still waiting. */
static bool check_call(struct dispatcher *dispatcher, struct pending *call, uint64_t partitions,
                       uint64_t now_ns)
{
    const struct availability *availability = &dispatcher->availability;
    enum fate fate = queue_fate(&dispatcher->queue, call, partitions, availability, now_ns);
    if (fate != FATE_WAIT)
        give_up(dispatcher, call, fate, partitions & (availability->away | availability->closed));
    return fate == FATE_WAIT;
}

static void check_calls(struct dispatcher *dispatcher, uint64_t now_ns)
{
    uint64_t first_due_ns = UINT64_MAX;
    for (struct pending *call = TAILQ_FIRST(&dispatcher->queue.calls), *later; call; call = later) {
        later = TAILQ_NEXT(call, link);
        uint64_t partitions =
            call->batch ? group_of(call)->partitions : partitions_of(dispatcher, call->transaction);
        if (check_call(dispatcher, call, partitions, now_ns))
            first_due_ns = MIN(first_due_ns, call->due_ns);
    }
    dispatcher->queue.first_due_ns = first_due_ns;
    dispatcher->last_check_ns = now_ns;
}

/* Ends or readies again the calls whose groups are answered. */
static void conclude(struct dispatcher *dispatcher, struct batch *batch, uint64_t now_ns)
{
    bool is_all_blocked = true;
    size_t done_count = 0;
    for (size_t i = 0; i < batch->call_count; i++) {
        struct pending *call = batch->calls[i];
        if (!call || group_of(call)->unanswered_count)
            continue;
        is_all_blocked &= group_of(call)->is_blocked;
        if (group_is_done(batch, group_of(call))) {
            done_count++;
            batch_release(call, true);
            finish(dispatcher, call);
        } else {
            batch_carry_over(dispatcher->next, call);
        }
    }
    if (batch != dispatcher->awaited)
        return;
    dispatcher->awaited = NULL;
    bool was_full = batch->weight >= MAX_BATCH_WEIGHT || batch->call_count >= MAX_BATCH_WEIGHT;
    if (batch->commits || was_full)
        queue_note_batch(&dispatcher->queue, now_ns - batch->begun_ns, was_full, done_count);
    dispatcher->blocked_batches = is_all_blocked ? dispatcher->blocked_batches + 1 : 0;
    if (dispatcher->blocked_batches >= BLOCKED_BATCHES_BEFORE_PAUSE)
        dispatcher->paused_until_ns = now_ns + NS_PER_MS / 2;
}

uint64_t dispatcher_conclude(struct dispatcher *dispatcher, uint64_t now_ns)
{
    uint64_t owing = 0;
    for (struct batch *batch = LIST_FIRST(&dispatcher->in_flight), *other; batch; batch = other) {
        other = LIST_NEXT(batch, link);
        if (batch->unanswered_count) {
            owing |= commits_inquire(&dispatcher->committer, batch);
            continue;
        }
        conclude(dispatcher, batch, now_ns);
        LIST_REMOVE(batch, link);
        batch_free(batch, &dispatcher->fallback);
    }
    return owing;
}

/* Returns whether any partition is open. */
static bool update_availability(struct dispatcher *dispatcher, uint64_t owing, uint64_t now_ns)
{
    const struct valkey *client = dispatcher->committer.client;
    struct availability *availability = &dispatcher->availability;
    uint64_t away = 0, closed = owing;
    for (unsigned i = 0; i < partition_count(client); i++) {
        const struct partition *partition = &dispatcher->fleet->partitions[i];
        if (!valkey_is_reachable(client, i) || partition->is_away || partition->is_full)
            away |= 1ULL << i;
        else if (dispatcher->fleet->replica_id && !fleet_is_verified(dispatcher->fleet, client, i))
            closed |= 1ULL << i;
        if ((closed & ~availability->closed) >> i & 1)
            availability->closed_since_ns[i] = now_ns;
    }
    availability->away = away;
    availability->closed = closed;
    return (away | closed) != (1ULL << partition_count(client)) - 1;
}

static void admit_calls(struct dispatcher *dispatcher, struct batch *batch, uint64_t now_ns)
{
    struct fleet *fleet = dispatcher->fleet;
    bool has_backlogs = usage_total_bytes(&fleet->local->counters->usage);
    for (struct pending *call = TAILQ_FIRST(&dispatcher->queue.calls), *later;
         call && batch->weight < MAX_BATCH_WEIGHT && batch->call_count < MAX_BATCH_CALLS_IN_FLIGHT;
         call = later) {
        later = TAILQ_NEXT(call, link);
        struct transaction *transaction = call->transaction;
        uint64_t partitions = partitions_of(dispatcher, transaction);
        if (call->batch || !check_call(dispatcher, call, partitions, now_ns) ||
            partitions & dispatcher->availability.closed)
            continue;
        if (has_backlogs && can_fall_back(transaction) && fallback_is_due(fleet, transaction)) {
            fallback_run(&dispatcher->fallback, transaction);
            finish(dispatcher, call);
        } else {
            batch_admit(batch, fleet, call);
        }
    }
}

/* False if no call could go. */
static bool begin_batch(struct dispatcher *dispatcher, uint64_t now_ns)
{
    struct batch *batch = dispatcher->next;
    dispatcher->next = must(calloc(1, sizeof *batch));
    batch->begun_ns = now_ns;
    batch->now = fleet_now(dispatcher->fleet);
    /* The sender breaks ties, so that no two versions or tickets are alike. */
    uint64_t sender = dispatcher->committer.id % ORDERS_PER_MS;
    batch->least_version = FIRST_VERSION + (double)(batch->now.wall_ms * ORDERS_PER_MS + sender);
    admit_calls(dispatcher, batch, now_ns);
    if (!batch->call_count) {
        bool has_deferred = batch->weight > 0;
        batch_free(batch, &dispatcher->fallback);
        return has_deferred;
    }
    batch_make_groups(batch);
    commits_send(&dispatcher->committer, batch,
                 batch->calls[0]->arrived_ms * ORDERS_PER_MS + sender);
    LIST_INSERT_HEAD(&dispatcher->in_flight, batch, link);
    dispatcher->awaited = batch;
    return true;
}

static uint64_t set_aside_at_ns(const struct dispatcher *dispatcher)
{
    if (!dispatcher->awaited || !valkey_is_cluster(dispatcher->committer.client))
        return UINT64_MAX;
    return dispatcher->awaited->begun_ns + MAX(MIN_SET_ASIDE_NS, 4 * dispatcher->queue.batch_ns);
}

static uint64_t next_check_ns(const struct dispatcher *dispatcher)
{
    const struct availability *availability = &dispatcher->availability;
    if (availability->away && !valkey_is_cluster(dispatcher->committer.client))
        return 0;
    return MAX(availability->away ? 0 : queue_next_due_ns(&dispatcher->queue, availability),
               dispatcher->last_check_ns + POLL_NS);
}

uint64_t dispatcher_advance(struct dispatcher *dispatcher)
{
    for (bool has_read = false;;) {
        uint64_t now_ns = uv_hrtime();
        uint64_t owing = dispatcher_conclude(dispatcher, now_ns);
        bool is_any_open = update_availability(dispatcher, owing, now_ns);
        note_load(dispatcher, now_ns);
        if (!dispatcher->queue.count)
            return UINT64_MAX;
        bool is_check_due = now_ns >= next_check_ns(dispatcher);
        if (is_check_due && owing && !has_read) {
            /* This thread may be the one that was slow. */
            valkey_read(dispatcher->committer.client);
            has_read = true;
        } else if (is_check_due) {
            check_calls(dispatcher, now_ns);
            has_read = false;
        } else if (now_ns >= set_aside_at_ns(dispatcher)) {
            conclude(dispatcher, dispatcher->awaited, now_ns);
        } else if (dispatcher->awaited) {
            return MIN(next_check_ns(dispatcher), set_aside_at_ns(dispatcher));
        } else if (!is_any_open || dispatcher->paused_until_ns > now_ns ||
                   !begin_batch(dispatcher, now_ns)) {
            return dispatcher->queue.count ? now_ns + POLL_NS : UINT64_MAX;
        }
    }
}

void dispatcher_close(struct dispatcher *dispatcher)
{
    valkey_read(dispatcher->committer.client);
    dispatcher_conclude(dispatcher, uv_hrtime());
    while (dispatcher->queue.count)
        give_up(dispatcher, TAILQ_FIRST(&dispatcher->queue.calls), FATE_FALL_BACK, 0);
    valkey_close(dispatcher->committer.client);
    LIST_INSERT_HEAD(&dispatcher->in_flight, dispatcher->next, link);
    for (struct batch *batch = LIST_FIRST(&dispatcher->in_flight), *other; batch; batch = other) {
        other = LIST_NEXT(batch, link);
        batch_free(batch, &dispatcher->fallback);
    }
    store_close(dispatcher->fallback.local);
}
