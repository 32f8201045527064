#include "fleet/counters/session.h"

#include "base/memory.h"
#include "base/random.h"
#include "fleet/counters/commit.h"

#include <stdlib.h>

/* Valkey takes a millisecond or two for this, so a busy replica does not make it look slow. */
#define MAX_BATCH_WEIGHT 600
/* Nor does the time count that a sound Valkey needs for the work. */
#define FAIR_NS_PER_WEIGHT 10000
/* For a replica's own threads, and for the links to a small cluster. */
#define TASK_DESCRIPTORS 56
#define LINKS_PER_SESSION 8
#define BLOCKED_BATCHES_BEFORE_PAUSE 8
#define LATE_REPLY_WAIT_NS (100ULL * NS_PER_MS)

struct fleet_session {
    struct store_session base;
    struct committer committer;
    struct fallback fallback;
    uint64_t timeout_ns;
    struct blocking *blocking; /* if the loop is its own */
    uv_loop_t *loop;
    uv_prepare_t prepare;
    uv_timer_t timer;
    void (*on_answers)(void *context);
    void *context;

    TAILQ_HEAD(, pending) calls; /* the oldest first */
    bool has_answered;
    /* Of the calls that arrive in this turn of the loop; 0 until the first. */
    uint64_t arrived_ms;
    uint64_t arrived_wait_ns;

    struct batch *current; /* in flight, or NULL */
    struct batch *next;
    LIST_HEAD(, batch)
    abandoned; /* their calls are answered, but Valkey has yet to say what it did */
    uint64_t sent_ns;
    uint64_t sent_idle_ns;
    uint64_t excused_ns;
    unsigned blocked_batches;
    uint64_t paused_until_ns;
};

/* The clock of waiting. It stands still while this thread works, since its own backlog is no reason
 * to give up exactness. */
static uint64_t waited_ns(const struct fleet_session *session)
{
    return uv_metrics_idle_time(session->loop) - session->excused_ns;
}

static uint64_t time_left_ns(const struct fleet_session *session, const struct pending *call,
                             uint64_t now_waited_ns)
{
    uint64_t spent_ns = now_waited_ns - MIN(now_waited_ns, call->waited_from_ns);
    return session->timeout_ns - MIN(session->timeout_ns, spent_ns);
}

static void submit(struct store_session *base, struct transaction *transaction)
{
    struct fleet_session *session = CONTAINER_OF(base, struct fleet_session, base);
    if (!transaction->count) {
        store_submit(session->fallback.local, transaction);
        return;
    }
    if (!session->arrived_ms) {
        session->arrived_ms = fleet_now(session->fallback.fleet).wall_ms;
        session->arrived_wait_ns = waited_ns(session);
    }
    for (size_t i = 0; i < transaction->count; i++) {
        const struct counter_key *key = &transaction->cells[i].key;
        table_prefetch(&counters_shard(session->fallback.fleet->cache, key)->table, key);
    }
    struct pending *call = must(malloc(sizeof *call));
    *call = (struct pending){.transaction = transaction,
                             .arrived_ms = session->arrived_ms,
                             .waited_from_ns = session->arrived_wait_ns};
    TAILQ_INSERT_TAIL(&session->calls, call, link);
}

static void finish(struct fleet_session *session, struct pending *call)
{
    struct transaction *transaction = call->transaction;
    TAILQ_REMOVE(&session->calls, call, link);
    free(call);
    session->has_answered = true;
    if (transaction->done)
        transaction->done(transaction);
}

/* `lanes` are those to blame. */
static void give_up(struct fleet_session *session, struct pending *call, uint64_t lanes)
{
    if (call->transaction->needs_certainty) {
        call->transaction->failure = "Valkey cannot be used just now";
    } else {
        bool is_all = lanes && !valkey_is_cluster(session->committer.client);
        fleet_note_fallback(session->fallback.fleet, is_all ? UINT64_MAX : lanes);
        fallback_run(&session->fallback, call->transaction);
    }
    finish(session, call);
}

/* Ends the batch in flight, whether or not all of it is answered. */
static void conclude(struct fleet_session *session)
{
    struct batch *batch = session->current;
    uint64_t owing = batch->unanswered_count ? commits_inquire(&session->committer, batch) : 0;
    bool is_all_blocked = true;
    for (struct pending *call = TAILQ_FIRST(&session->calls), *later; call; call = later) {
        later = TAILQ_NEXT(call, link);
        struct group *group = call->entry ? call->entry->group : NULL;
        if (!group)
            continue;
        is_all_blocked &= group->is_blocked;
        if (group->unanswered_count) {
            give_up(session, call, owing);
        } else if (group_is_done(group)) {
            group->is_accepted = true;
            finish(session, call);
        } else {
            if (group->done_count)
                batch_note_half_done(batch, call);
            batch_carry_over(session->next, call);
            call->entry = NULL;
        }
    }
    session->blocked_batches = is_all_blocked ? session->blocked_batches + 1 : 0;
    if (session->blocked_batches >= BLOCKED_BATCHES_BEFORE_PAUSE)
        session->paused_until_ns = uv_hrtime() + NS_PER_MS / 2;
    session->current = NULL;
    LIST_INSERT_HEAD(&session->abandoned, batch, link);
}

/* Returns a bit for each lane that still owes a reply to an abandoned batch. */
static uint64_t tend_abandoned(struct fleet_session *session)
{
    uint64_t lanes = 0;
    for (struct batch *batch = LIST_FIRST(&session->abandoned), *other; batch; batch = other) {
        other = LIST_NEXT(batch, link);
        if (batch->unanswered_count) {
            lanes |= commits_inquire(&session->committer, batch);
        } else {
            LIST_REMOVE(batch, link);
            batch_free(batch, &session->fallback);
        }
    }
    return lanes;
}

/* A lane has one receipt, so it takes no commit while the last one's fate is open. */
static uint64_t closed_lanes(struct fleet_session *session)
{
    const struct valkey *client = session->committer.client;
    uint64_t owing = tend_abandoned(session);
    uint64_t lanes = owing;
    for (unsigned lane = 0; lane < (valkey_is_cluster(client) ? LANE_COUNT : 1); lane++)
        if (!valkey_is_reachable(client, lane) ||
            (owing && valkey_silence_ms(client, lane) * NS_PER_MS >= session->timeout_ns))
            lanes |= 1ULL << lane;
    return lanes;
}

static bool needs_any(const struct fleet_session *session, const struct transaction *transaction,
                      uint64_t lanes)
{
    for (size_t i = 0; lanes && i < transaction->count; i++) {
        const struct cell *cell = &transaction->cells[i];
        if (lanes >> commit_lane(&session->committer, &cell->key) & 1 ||
            (cell->class == COUNTER_STRANGER && cell->overflow_key &&
             lanes >> commit_lane(&session->committer, cell->overflow_key) & 1))
            return true;
    }
    return false;
}

static void begin_batch(struct fleet_session *session)
{
    struct fleet *fleet = session->fallback.fleet;
    struct batch *batch = session->current = session->next;
    session->next = must(calloc(1, sizeof *batch));
    batch->now = fleet_now(fleet);
    uint64_t closed = closed_lanes(session);
    uint64_t now_waited_ns = waited_ns(session);
    bool may_be_in_grace = fleet_has_fallen_back_lately(fleet);
    for (struct pending *call = TAILQ_FIRST(&session->calls), *later;
         call && (batch->weight < MAX_BATCH_WEIGHT || closed); call = later) {
        later = TAILQ_NEXT(call, link);
        struct transaction *transaction = call->transaction;
        /* A batch ends with the time of its oldest call, so that must have some left. */
        if (needs_any(session, transaction, closed) ||
            time_left_ns(session, call, now_waited_ns) < session->timeout_ns / 4) {
            give_up(session, call, closed);
        } else if (may_be_in_grace && !transaction->needs_certainty &&
                   fallback_is_in_grace(fleet, transaction)) {
            fallback_run(&session->fallback, transaction);
            finish(session, call);
        } else if (batch->weight < MAX_BATCH_WEIGHT) {
            batch_admit(batch, fleet, call);
        }
    }
    batch_make_groups(batch);
    const struct pending *oldest = TAILQ_FIRST(&session->calls);
    for (const struct pending *call = oldest; call; call = TAILQ_NEXT(call, link))
        if (call->entry)
            batch_count_in(call);
    /* The sender breaks ties, so that two never wait for each other. */
    commits_send(&session->committer, batch,
                 oldest ? oldest->arrived_ms << 10 | session->committer.id >> 54 : 0);
    session->sent_ns = uv_hrtime();
    session->sent_idle_ns = uv_metrics_idle_time(session->loop);
}

/* How much longer the batch in flight may take. */
static uint64_t batch_time_left_ns(struct fleet_session *session)
{
    uint64_t owing = commits_inquire(&session->committer, session->current);
    uint64_t reachable = 0;
    for (uint64_t rest = owing; rest && !reachable; rest &= rest - 1)
        reachable = valkey_is_reachable(session->committer.client, (unsigned)__builtin_ctzll(rest));
    uint64_t silence_ns = MIN(uv_hrtime() - session->sent_ns, session->timeout_ns);
    uint64_t left_ns = time_left_ns(session, TAILQ_FIRST(&session->calls), waited_ns(session));
    return reachable ? MIN(left_ns, session->timeout_ns - silence_ns) : 0;
}

static void on_timer(uv_timer_t *timer)
{
    if (((struct fleet_session *)timer->data)->blocking)
        uv_stop(timer->loop);
}

/* Does all that can be done now. Returns how long it may then sleep, or 0 for as long as it likes.
 */
static uint64_t advance(struct fleet_session *session)
{
    for (;;) {
        struct batch *batch = session->current;
        if (batch && batch->unanswered_count) {
            uint64_t left_ns = batch_time_left_ns(session);
            if (left_ns)
                return left_ns;
            valkey_read(session->committer.client);
        }
        if (batch) {
            uint64_t idle_ns = uv_metrics_idle_time(session->loop) - session->sent_idle_ns;
            if (!batch->unanswered_count)
                session->excused_ns += MIN(idle_ns, batch->weight * FAIR_NS_PER_WEIGHT);
            conclude(session);
        }
        if (TAILQ_EMPTY(&session->calls)) {
            tend_abandoned(session);
            return 0;
        }
        if (session->paused_until_ns > uv_hrtime())
            return NS_PER_MS;
        begin_batch(session);
    }
}

static void pump(struct fleet_session *session)
{
    uint64_t sleep_ns = advance(session);
    /* Answering may bring more calls: those that a client had sent behind them. */
    while (session->has_answered && session->on_answers) {
        session->has_answered = false;
        session->on_answers(session->context);
        sleep_ns = advance(session);
    }
    session->arrived_ms = 0;
    if (!sleep_ns) {
        uv_timer_stop(&session->timer);
        return;
    }
    uv_update_time(session->loop);
    uv_timer_start(&session->timer, on_timer, (sleep_ns + NS_PER_MS - 1) / NS_PER_MS, 0);
}

/* Just before the loop waits, so that one batch carries the calls of all its connections. */
static void on_prepare(uv_prepare_t *prepare)
{
    pump(prepare->data);
}

static void flush(struct store_session *base)
{
    struct fleet_session *session = CONTAINER_OF(base, struct fleet_session, base);
    store_flush(session->fallback.local);
    if (!session->blocking || (TAILQ_EMPTY(&session->calls) && LIST_EMPTY(&session->abandoned)))
        return;
    if (!session->fallback.fleet->is_away) {
        blocking_wake(session->blocking);
        for (uint64_t end_ns = uv_hrtime() + LATE_REPLY_WAIT_NS;
             tend_abandoned(session) && uv_hrtime() < end_ns;)
            uv_run(session->loop, UV_RUN_ONCE);
    }
    for (pump(session); !TAILQ_EMPTY(&session->calls); pump(session))
        uv_run(session->loop, UV_RUN_ONCE);
}

static struct fleet_session *create(struct fleet *fleet, uv_loop_t *loop, struct valkey *client,
                                    uint64_t timeout_ms)
{
    struct fleet_session *session = must(malloc(sizeof *session));
    *session = (struct fleet_session){
        .base = {.store = &fleet->store},
        .committer = {fleet, client, .id = random_number()},
        .fallback = fallback_open(fleet),
        .timeout_ns = timeout_ms * NS_PER_MS,
        .loop = loop,
        .next = must(calloc(1, sizeof(struct batch))),
    };
    TAILQ_INIT(&session->calls);
    uv_loop_configure(loop, UV_METRICS_IDLE_TIME);
    uv_prepare_init(loop, &session->prepare);
    uv_timer_init(loop, &session->timer);
    session->prepare.data = session->timer.data = session;
    return session;
}

static struct fleet_session *open_on_loop(struct fleet *fleet, const struct store_loop *loop)
{
    struct valkey *client = valkey_open(loop->loop, fleet->target, fleet_patience_ms(fleet));
    if (!fleet->is_away)
        valkey_await(client);
    struct fleet_session *session = create(fleet, loop->loop, client, fleet->timeout_ms);
    session->on_answers = loop->on_done;
    session->context = loop->context;
    uv_prepare_start(&session->prepare, on_prepare);
    return session;
}

static struct fleet_session *open_blocking(struct fleet *fleet)
{
    struct blocking *blocking = must(malloc(sizeof *blocking));
    blocking_open(blocking, fleet->target, fleet_patience_ms(fleet));
    struct fleet_session *session =
        create(fleet, &blocking->loop, blocking->client, fleet_patience_ms(fleet));
    session->blocking = blocking;
    return session;
}

static void on_closed(uv_handle_t *handle)
{
    struct fleet_session *session = handle->data;
    if (handle->type == UV_TIMER)
        uv_close((uv_handle_t *)&session->prepare, on_closed);
    else
        free(session);
}

static struct store_session *open_session(struct store *store, const struct store_loop *loop)
{
    struct fleet *fleet = CONTAINER_OF(store, struct fleet, store);
    return &(loop ? open_on_loop(fleet, loop) : open_blocking(fleet))->base;
}

static void close_session(struct store_session *base)
{
    struct fleet_session *session = CONTAINER_OF(base, struct fleet_session, base);
    if (session->current)
        conclude(session);
    for (struct pending *call = TAILQ_FIRST(&session->calls), *later; call; call = later) {
        later = TAILQ_NEXT(call, link);
        give_up(session, call, 0);
    }
    valkey_close(session->committer.client);
    LIST_INSERT_HEAD(&session->abandoned, session->next, link);
    for (struct batch *batch = LIST_FIRST(&session->abandoned), *other; batch; batch = other) {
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
    static const struct store_methods methods = {open_session, close_session, submit, flush};
    fleet->store.methods = &methods;
    fleet->store.is_remote = true;
    fleet->store.own_descriptors = TASK_DESCRIPTORS;
    fleet->store.descriptors_per_session = LINKS_PER_SESSION;
    return &fleet->store;
}
