#include "fleet/counters/session.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/dispatcher.h"
#include "fleet/counters/listing.h"
#include "fleet/counters/room.h"
#include "fleet/counters/seen.h"

#include <assert.h>
#include <stdlib.h>

#define LATE_REPLY_WAIT_NS (100ULL * NS_PER_MS)
#define INQUIRY_POLL_MS 20
/* For a replica's own threads, and for the links to a small cluster. */
#define TASK_DESCRIPTORS 88
#define LINKS_PER_SESSION 8

struct fleet_session {
    struct store_session base;
    struct fleet *fleet;
    struct dispatcher dispatcher;

    struct blocking *blocking; /* if the loop is its own */
    struct store_loop loop;
    uv_prepare_t prepare;
    uv_timer_t timer;

    /* Of the calls that arrive in this turn of the loop; 0 until the first. */
    uint64_t arrived_ms;
    uint64_t arrived_ns;
};

static struct fleet_session *own_session(struct store_session *session)
{
    return CONTAINER_OF(session, struct fleet_session, base);
}

static void submit(struct store_session *base, struct transaction *transaction)
{
    struct fleet_session *session = own_session(base);
    if (!transaction->count) {
        store_submit(session->dispatcher.fallback.local, transaction);
        return;
    }
    if (!session->arrived_ns) {
        session->arrived_ms = fleet_now(session->fleet).wall_ms;
        session->arrived_ns = uv_hrtime();
    }
    dispatcher_add(&session->dispatcher, transaction, session->arrived_ns, session->arrived_ms);
}

static void on_timer(uv_timer_t *timer)
{
    if (((struct fleet_session *)timer->data)->blocking)
        uv_stop(timer->loop);
}

static void pump(struct fleet_session *session)
{
    uint64_t wake_ns = dispatcher_advance(&session->dispatcher);
    /* Answering may bring more calls: those that a client had sent behind them. */
    while (session->dispatcher.has_answered && session->loop.on_done) {
        session->dispatcher.has_answered = false;
        session->arrived_ns = 0;
        session->loop.on_done(session->loop.context);
        wake_ns = dispatcher_advance(&session->dispatcher);
    }
    session->arrived_ns = 0;
    if (wake_ns == UINT64_MAX) {
        /* Nothing else would wake it once it may ask after a commit whose reply was lost. */
        if (LIST_EMPTY(&session->dispatcher.in_flight))
            uv_timer_stop(&session->timer);
        else
            uv_timer_start(&session->timer, on_timer, INQUIRY_POLL_MS, INQUIRY_POLL_MS);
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
    /* A reply that came while calls were being refused should not wait for more refusals. */
    if (session->base.is_overloaded)
        valkey_read(session->dispatcher.committer.client);
    pump(session);
}

static void flush(struct store_session *base)
{
    struct fleet_session *session = own_session(base);
    store_flush(session->dispatcher.fallback.local);
    if (!session->blocking ||
        (!session->dispatcher.queue.count && LIST_EMPTY(&session->dispatcher.in_flight)))
        return;
    if (!session->fleet->is_away) {
        blocking_wake(session->blocking);
        for (uint64_t end_ns = uv_hrtime() + LATE_REPLY_WAIT_NS;
             dispatcher_conclude(&session->dispatcher, uv_hrtime()) && uv_hrtime() < end_ns;)
            uv_run(session->loop.loop, UV_RUN_ONCE);
    }
    for (pump(session); session->dispatcher.queue.count; pump(session))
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
    struct fleet *fleet = fleet_of(store);
    const struct fleet_settings *settings = &fleet->settings;
    struct fleet_session *session = must(malloc(sizeof *session));
    *session = (struct fleet_session){.base = {.store = store}, .fleet = fleet};
    struct dispatcher *dispatcher = &session->dispatcher;
    if (loop) {
        session->loop = *loop;
        struct valkey *client = valkey_open(loop->loop, settings->target, fleet_patience_ms(fleet));
        if (!fleet->is_away)
            valkey_await(client);
        dispatcher_open(dispatcher, fleet, client, &session->base.is_overloaded);
        queue_init(&dispatcher->queue, settings->timeout_ms, settings->follows_deadlines);
        queue_set_memory(&dispatcher->queue, settings->max_queued_bytes);
    } else {
        session->blocking = must(malloc(sizeof *session->blocking));
        blocking_open(session->blocking, settings->target, fleet_patience_ms(fleet));
        session->loop.loop = &session->blocking->loop;
        dispatcher_open(dispatcher, fleet, session->blocking->client, &session->base.is_overloaded);
        queue_init(&dispatcher->queue, fleet_patience_ms(fleet), false);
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
    dispatcher_close(&session->dispatcher);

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
        drop_events,       room_describe,       room_sharing,  seen_knows, seen_peek,
        seen_visit_ledger, room_is_large_owner, purge_counters};
    fleet->store.methods = &methods;
    fleet->store.is_remote = true;
    fleet->store.own_descriptors = TASK_DESCRIPTORS;
    fleet->store.descriptors_per_session = LINKS_PER_SESSION;
    return &fleet->store;
}
