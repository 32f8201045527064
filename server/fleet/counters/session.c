#include "fleet/counters/session.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/commit.h"
#include "fleet/counters/listing.h"
#include "fleet/counters/queue.h"
#include "fleet/counters/room.h"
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
#define LATE_REPLY_WAIT_NS (100ULL * NS_PER_MS)
/* For a replica's own threads, and for the links to a small cluster. */
#define TASK_DESCRIPTORS 88
#define LINKS_PER_SESSION 8

struct fleet_session {
    struct store_session base;
    struct fleet *fleet;
    struct committer committer;
    struct fallback fallback;

    struct blocking *blocking; /* if the loop is its own */
    struct store_loop loop;
    uv_prepare_t prepare;
    uv_timer_t timer;

    struct queue queue;
    struct availability availability;
    bool has_answered;
    /* Of the calls that arrive in this turn of the loop; 0 until the first. */
    uint64_t arrived_ms;
    uint64_t arrived_ns;

    LIST_HEAD(, batch)
    in_flight;             /* no two in one partition, which keeps one outcome for each sender */
    struct batch *awaited; /* the latest of them, until it is answered or set aside */
    struct batch *next;
    uint64_t last_check_ns;
    unsigned blocked_batches;
    uint64_t paused_until_ns;
};

static struct fleet_session *own_session(struct store_session *session)
{
    return CONTAINER_OF(session, struct fleet_session, base);
}

static void note_load(struct fleet_session *session, uint64_t now_ns)
{
    session->base.is_overloaded =
        queue_is_overloaded(&session->queue, &session->availability, now_ns);
    if (session->base.is_overloaded)
        session->fleet->last_overload_ns = now_ns;
}

static void submit(struct store_session *base, struct transaction *transaction)
{
    struct fleet_session *session = own_session(base);
    if (!transaction->count) {
        store_submit(session->fallback.local, transaction);
        return;
    }
    if (!session->arrived_ns) {
        session->arrived_ms = fleet_now(session->fleet).wall_ms;
        session->arrived_ns = uv_hrtime();
    }
    for (const struct cell *cell = transaction->cells;
         cell < transaction->cells + transaction->count; cell++)
        table_prefetch(counters_table(session->fleet->cache, &cell->key, cell->label.class),
                       &cell->key);
    queue_add(&session->queue, transaction, session->arrived_ns, session->arrived_ms);
    note_load(session, session->arrived_ns);
}

static void finish(struct fleet_session *session, struct pending *call)
{
    struct transaction *transaction = call->transaction;
    assert(!call->batch);
    queue_remove(&session->queue, call);
    session->has_answered = true;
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
static void give_up(struct fleet_session *session, struct pending *call, enum fate fate,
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
                            fleet_now(session->fleet).steady_ms <= call->batch->now.steady_ms;
    if (call->batch && (do_charges_stand || takes_same_slots))
        batch_release(call, do_charges_stand);
    else if (call->batch)
        batch_abandon(call);
    if (falls_back) {
        fleet_note_fallback(session->fleet, partitions);
        fallback_run(&session->fallback, transaction);
    } else {
        transaction->failure = failures[fate];
    }
    finish(session, call);
}

static uint64_t partitions_of(const struct fleet_session *session,
                              const struct transaction *transaction)
{
    if (!valkey_is_cluster(session->committer.client))
        return 1ULL << HOME_LANE;
    uint64_t partitions = 0;
    for (size_t i = 0; i < transaction->count; i++)
        partitions |= 1ULL << value_lane(&transaction->cells[i].key);
    return partitions;
}

/* Returns whether the call is still waiting. */
static bool check_call(struct fleet_session *session, struct pending *call, uint64_t partitions,
                       uint64_t now_ns)
{
    const struct availability *availability = &session->availability;
    enum fate fate = queue_fate(&session->queue, call, partitions, availability, now_ns);
    if (fate != FATE_WAIT)
        give_up(session, call, fate, partitions & (availability->away | availability->closed));
    return fate == FATE_WAIT;
}

static void check_calls(struct fleet_session *session, uint64_t now_ns)
{
    uint64_t first_due_ns = UINT64_MAX;
    for (struct pending *call = TAILQ_FIRST(&session->queue.calls), *later; call; call = later) {
        later = TAILQ_NEXT(call, link);
        uint64_t partitions =
            call->batch ? group_of(call)->partitions : partitions_of(session, call->transaction);
        if (check_call(session, call, partitions, now_ns))
            first_due_ns = MIN(first_due_ns, call->due_ns);
    }
    session->queue.first_due_ns = first_due_ns;
    session->last_check_ns = now_ns;
}

/* Ends or readies again the calls whose groups are answered. */
static void conclude(struct fleet_session *session, struct batch *batch, uint64_t now_ns)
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
            finish(session, call);
        } else {
            batch_carry_over(session->next, call);
        }
    }
    if (batch != session->awaited)
        return;
    session->awaited = NULL;
    bool was_full = batch->weight >= MAX_BATCH_WEIGHT || batch->call_count >= MAX_BATCH_WEIGHT;
    if (batch->commits || was_full)
        queue_note_batch(&session->queue, now_ns - batch->begun_ns, was_full, done_count);
    session->blocked_batches = is_all_blocked ? session->blocked_batches + 1 : 0;
    if (session->blocked_batches >= BLOCKED_BATCHES_BEFORE_PAUSE)
        session->paused_until_ns = now_ns + NS_PER_MS / 2;
}

/* Returns a bit for each partition that still owes a reply. */
static uint64_t conclude_answered(struct fleet_session *session, uint64_t now_ns)
{
    uint64_t owing = 0;
    for (struct batch *batch = LIST_FIRST(&session->in_flight), *other; batch; batch = other) {
        other = LIST_NEXT(batch, link);
        if (batch->unanswered_count) {
            owing |= commits_inquire(&session->committer, batch);
            continue;
        }
        conclude(session, batch, now_ns);
        LIST_REMOVE(batch, link);
        batch_free(batch, &session->fallback);
    }
    return owing;
}

/* Returns whether any partition is open. */
static bool update_availability(struct fleet_session *session, uint64_t owing, uint64_t now_ns)
{
    const struct valkey *client = session->committer.client;
    struct availability *availability = &session->availability;
    uint64_t away = 0, closed = owing;
    for (unsigned i = 0; i < partition_count(client); i++) {
        const struct partition *partition = &session->fleet->partitions[i];
        if (!valkey_is_reachable(client, i) || partition->is_away || partition->is_full)
            away |= 1ULL << i;
        else if (session->fleet->replica_id &&
                 partition->verified_ns <=
                     MAX(valkey_connected_at_ns(client, i), partition->doubted_ns))
            closed |= 1ULL << i;
        if ((closed & ~availability->closed) >> i & 1)
            availability->closed_since_ns[i] = now_ns;
    }
    availability->away = away;
    availability->closed = closed;
    return (away | closed) != (1ULL << partition_count(client)) - 1;
}

static void admit_calls(struct fleet_session *session, struct batch *batch, uint64_t now_ns)
{
    struct fleet *fleet = session->fleet;
    bool has_backlogs = usage_total_bytes(&fleet->local->counters->usage);
    for (struct pending *call = TAILQ_FIRST(&session->queue.calls), *later;
         call && batch->weight < MAX_BATCH_WEIGHT && batch->call_count < MAX_BATCH_CALLS_IN_FLIGHT;
         call = later) {
        later = TAILQ_NEXT(call, link);
        struct transaction *transaction = call->transaction;
        uint64_t partitions = partitions_of(session, transaction);
        if (call->batch || !check_call(session, call, partitions, now_ns) ||
            partitions & session->availability.closed)
            continue;
        if (has_backlogs && can_fall_back(transaction) && fallback_is_due(fleet, transaction)) {
            fallback_run(&session->fallback, transaction);
            finish(session, call);
        } else {
            batch_admit(batch, fleet, call);
        }
    }
}

/* False if no call could go. */
static bool begin_batch(struct fleet_session *session, uint64_t now_ns)
{
    struct batch *batch = session->next;
    session->next = must(calloc(1, sizeof *batch));
    batch->begun_ns = now_ns;
    batch->now = fleet_now(session->fleet);
    /* The sender breaks ties, so that no two versions or tickets are alike. */
    uint64_t sender = session->committer.id % ORDERS_PER_MS;
    batch->least_version = FIRST_VERSION + (double)(batch->now.wall_ms * ORDERS_PER_MS + sender);
    admit_calls(session, batch, now_ns);
    if (!batch->call_count) {
        bool has_deferred = batch->weight > 0;
        batch_free(batch, &session->fallback);
        return has_deferred;
    }
    batch_make_groups(batch);
    commits_send(&session->committer, batch, batch->calls[0]->arrived_ms * ORDERS_PER_MS + sender);
    LIST_INSERT_HEAD(&session->in_flight, batch, link);
    session->awaited = batch;
    return true;
}

static uint64_t set_aside_at_ns(const struct fleet_session *session)
{
    if (!session->awaited || !valkey_is_cluster(session->committer.client))
        return UINT64_MAX;
    return session->awaited->begun_ns + MAX(MIN_SET_ASIDE_NS, 4 * session->queue.batch_ns);
}

static uint64_t next_check_ns(const struct fleet_session *session)
{
    const struct availability *availability = &session->availability;
    if (availability->away && !valkey_is_cluster(session->committer.client))
        return 0;
    return MAX(availability->away ? 0 : queue_next_due_ns(&session->queue, availability),
               session->last_check_ns + POLL_NS);
}

/* Does all that can be done now. Returns when it has more to do, unless a reply comes first. */
static uint64_t advance(struct fleet_session *session)
{
    for (bool has_read = false;;) {
        uint64_t now_ns = uv_hrtime();
        uint64_t owing = conclude_answered(session, now_ns);
        bool is_any_open = update_availability(session, owing, now_ns);
        note_load(session, now_ns);
        if (!session->queue.count)
            return UINT64_MAX;
        bool is_check_due = now_ns >= next_check_ns(session);
        if (is_check_due && owing && !has_read) {
            /* This thread may be the one that was slow. */
            valkey_read(session->committer.client);
            has_read = true;
        } else if (is_check_due) {
            check_calls(session, now_ns);
            has_read = false;
        } else if (now_ns >= set_aside_at_ns(session)) {
            conclude(session, session->awaited, now_ns);
        } else if (session->awaited) {
            return MIN(next_check_ns(session), set_aside_at_ns(session));
        } else if (!is_any_open || session->paused_until_ns > now_ns ||
                   !begin_batch(session, now_ns)) {
            return session->queue.count ? now_ns + POLL_NS : UINT64_MAX;
        }
    }
}

static void on_timer(uv_timer_t *timer)
{
    if (((struct fleet_session *)timer->data)->blocking)
        uv_stop(timer->loop);
}

static void pump(struct fleet_session *session)
{
    uint64_t wake_ns = advance(session);
    /* Answering may bring more calls: those that a client had sent behind them. */
    while (session->has_answered && session->loop.on_done) {
        session->has_answered = false;
        session->arrived_ns = 0;
        session->loop.on_done(session->loop.context);
        wake_ns = advance(session);
    }
    session->arrived_ns = 0;
    if (wake_ns == UINT64_MAX) {
        uv_timer_stop(&session->timer);
        return;
    }
    uv_update_time(session->loop.loop);
    uint64_t wake_ms = (wake_ns + NS_PER_MS - 1) / NS_PER_MS, now_ms = uv_now(session->loop.loop);
    uv_timer_start(&session->timer, on_timer, MAX(wake_ms, now_ms + 1) - now_ms, 0);
}

/* Just before the loop waits, so that one batch carries the calls of all its connections. */
static void on_prepare(uv_prepare_t *prepare)
{
    struct fleet_session *session = prepare->data;
    /* The reply may have come while calls were being refused, and should not wait for more of that.
     */
    if (session->base.is_overloaded)
        valkey_read(session->committer.client);
    pump(session);
}

static void flush(struct store_session *base)
{
    struct fleet_session *session = own_session(base);
    store_flush(session->fallback.local);
    if (!session->blocking || (!session->queue.count && LIST_EMPTY(&session->in_flight)))
        return;
    if (!session->fleet->is_away) {
        blocking_wake(session->blocking);
        for (uint64_t end_ns = uv_hrtime() + LATE_REPLY_WAIT_NS;
             conclude_answered(session, uv_hrtime()) && uv_hrtime() < end_ns;)
            uv_run(session->loop.loop, UV_RUN_ONCE);
    }
    for (pump(session); session->queue.count; pump(session))
        uv_run(session->loop.loop, UV_RUN_ONCE);
}

static const char *list_events(struct store_session *base, struct listing *listing)
{
    struct fleet_session *session = own_session(base);
    assert(session->blocking);
    return listing_scan(listing, session->blocking, fleet_now(session->fleet).steady_ms);
}

static const char *drop_events(struct store_session *base, const struct counter_key *keys,
                               size_t count)
{
    struct fleet_session *session = own_session(base);
    assert(session->blocking);
    return listing_drop(session->blocking, keys, count);
}

static const char *purge_counters(struct store_session *base, const struct purge *purge,
                                  uint64_t *count)
{
    struct fleet_session *session = own_session(base);
    assert(session->blocking);
    return room_purge(session->fleet, session->blocking, purge, count);
}

static struct store_session *open_session(struct store *store, const struct store_loop *loop)
{
    struct fleet *fleet = CONTAINER_OF(store, struct fleet, store);
    const struct fleet_settings *settings = &fleet->settings;
    struct fleet_session *session = must(malloc(sizeof *session));
    *session = (struct fleet_session){
        .base = {.store = store},
        .fleet = fleet,
        .fallback = fallback_open(fleet),
        .next = must(calloc(1, sizeof(struct batch))),
    };
    if (loop) {
        session->loop = *loop;
        session->committer = committer_of(
            fleet, valkey_open(loop->loop, settings->target, fleet_patience_ms(fleet)));
        if (!fleet->is_away)
            valkey_await(session->committer.client);
        queue_init(&session->queue, settings->timeout_ms, settings->follows_deadlines);
        queue_set_memory(&session->queue, settings->max_queued_bytes);
    } else {
        session->blocking = must(malloc(sizeof *session->blocking));
        blocking_open(session->blocking, settings->target, fleet_patience_ms(fleet));
        session->loop.loop = &session->blocking->loop;
        session->committer = committer_of(fleet, session->blocking->client);
        queue_init(&session->queue, fleet_patience_ms(fleet), false);
    }
    uv_prepare_init(session->loop.loop, &session->prepare);
    uv_timer_init(session->loop.loop, &session->timer);
    session->prepare.data = session->timer.data = session;
    if (loop)
        uv_prepare_start(&session->prepare, on_prepare);
    return &session->base;
}

static void on_closed(uv_handle_t *handle)
{
    struct fleet_session *session = handle->data;
    if (handle->type == UV_TIMER)
        uv_close((uv_handle_t *)&session->prepare, on_closed);
    else
        free(session);
}

static void close_session(struct store_session *base)
{
    struct fleet_session *session = own_session(base);
    valkey_read(session->committer.client);
    conclude_answered(session, uv_hrtime());
    while (session->queue.count)
        give_up(session, TAILQ_FIRST(&session->queue.calls), FATE_FALL_BACK, 0);
    valkey_close(session->committer.client);
    LIST_INSERT_HEAD(&session->in_flight, session->next, link);
    for (struct batch *batch = LIST_FIRST(&session->in_flight), *other; batch; batch = other) {
        other = LIST_NEXT(batch, link);
        batch_free(batch, &session->fallback);
    }
    store_close(session->fallback.local);

    struct blocking *blocking = session->blocking;
    uv_prepare_stop(&session->prepare);
    uv_close((uv_handle_t *)&session->timer, on_closed);
    if (blocking) {
        blocking->client = NULL;
        blocking_close(blocking);
        free(blocking);
    }
}

struct store *fleet_store(struct fleet *fleet)
{
    static const struct store_methods methods = {
        open_session,      close_session,       submit,        flush,      list_events,
        drop_events,       room_describe,       room_sharing,  room_knows, room_peek,
        room_visit_ledger, room_is_large_owner, purge_counters};
    fleet->store.methods = &methods;
    fleet->store.is_remote = true;
    fleet->store.own_descriptors = TASK_DESCRIPTORS;
    fleet->store.descriptors_per_session = LINKS_PER_SESSION;
    return &fleet->store;
}
