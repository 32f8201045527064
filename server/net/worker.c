#include "net/worker.h"

#include "base/memory.h"
#include "base/thread.h"

#include <stdlib.h>

#define STOP_TICK_MS 10
/* Long enough for a request that is already on the wire to arrive. */
#define STOP_GRACE_MS 50
#define STOP_PING_WAIT_MS 500
#define STOP_DEADLINE_MS 2000

struct worker {
    struct engine engine;
    bool is_admin;
    struct peers peers;
    _Atomic(struct tls_identity *) *identity;
    struct grpc_server *grpc;
    struct http_server *http;

    uv_loop_t loop;
    uv_async_t wake;
    uv_check_t after_reading;
    uv_timer_t stop_timer;
    uint64_t stop_started_ms;
    pthread_t thread;

    pthread_mutex_t lock; /* for what follows */
    struct buffer arrivals;
    bool must_stop;
};

static void send_replies(void *context)
{
    struct worker *worker = context;
    do
        engine_flush(&worker->engine);
    while (grpc_server_send_replies(worker->grpc));
    http_server_send_late_replies(worker->http);
}

static void on_all_read(uv_check_t *check)
{
    send_replies(check->data);
}

static void close_all(struct worker *worker)
{
    grpc_server_stop(worker->grpc, GRPC_TAKE_NO_MORE);
    engine_close(&worker->engine);
    grpc_server_send_replies(worker->grpc);
    grpc_server_stop(worker->grpc, GRPC_CLOSE);
    http_server_close(worker->http);
    uv_close((uv_handle_t *)&worker->wake, NULL);
    uv_close((uv_handle_t *)&worker->after_reading, NULL);
    uv_close((uv_handle_t *)&worker->stop_timer, NULL);
}

static void on_stop_tick(uv_timer_t *timer)
{
    struct worker *worker = timer->data;
    uint64_t waited_ms = uv_now(&worker->loop) - worker->stop_started_ms;
    if (waited_ms >= STOP_PING_WAIT_MS)
        grpc_server_stop(worker->grpc, GRPC_TAKE_NO_MORE);
    bool is_idle = grpc_server_is_idle(worker->grpc) && http_server_is_idle(worker->http);
    if (waited_ms >= (is_idle ? STOP_GRACE_MS : STOP_DEADLINE_MS))
        close_all(worker);
}

static void adopt(struct worker *worker, const struct arrival *arrival)
{
    if (arrival->must_make_room)
        peers_shed_idlest(&worker->peers);
    if (arrival->fd < 0)
        return;
    worker->engine.service->connection_count--; /* from here on it counts as a peer */
    engine_lease(&worker->engine);              /* for the identity */
    if (arrival->port == PORT_GRPC)
        grpc_server_adopt(worker->grpc, arrival->fd, *worker->identity);
    else
        http_server_adopt(worker->http, arrival->fd, *worker->identity);
}

static void on_wake(uv_async_t *wake)
{
    struct worker *worker = wake->data;
    pthread_mutex_lock(&worker->lock);
    struct buffer arrivals = worker->arrivals;
    worker->arrivals = (struct buffer){0};
    bool must_stop = worker->must_stop;
    pthread_mutex_unlock(&worker->lock);
    for (size_t at = 0; at < arrivals.size; at += sizeof(struct arrival))
        adopt(worker, (const void *)(arrivals.data + at));
    buffer_free(&arrivals);
    if (must_stop && !uv_is_active((uv_handle_t *)&worker->stop_timer)) {
        worker->stop_started_ms = uv_now(&worker->loop);
        uv_timer_start(&worker->stop_timer, on_stop_tick, STOP_TICK_MS, STOP_TICK_MS);
        grpc_server_stop(worker->grpc, GRPC_ANNOUNCE_STOP);
    }
}

static void *work(void *context)
{
    struct worker *worker = context;
    if (!worker->is_admin)
        thread_ask_for_short_turns();
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    engine_flush(&worker->engine);
    arena_drop_spares();
    return NULL;
}

struct worker *worker_start(struct service *service, _Atomic(struct tls_identity *) *identity,
                            bool is_admin)
{
    struct worker *worker = must(malloc(sizeof *worker));
    *worker = (struct worker){
        .is_admin = is_admin, .identity = identity, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (uv_loop_init(&worker->loop) != 0 ||
        uv_async_init(&worker->loop, &worker->wake, on_wake) != 0)
        goto fail;
    struct store_loop loop = {&worker->loop, send_replies, worker};
    engine_init(&worker->engine, service, is_admin ? NULL : store_open(service->store, &loop));
    peers_init(&worker->peers, &worker->engine);
    uv_timer_init(&worker->loop, &worker->stop_timer);
    uv_check_init(&worker->loop, &worker->after_reading);
    uv_check_start(&worker->after_reading, on_all_read);
    worker->wake.data = worker->stop_timer.data = worker->after_reading.data = worker;
    worker->http = http_server_create(&worker->loop, &worker->peers, is_admin, *identity != NULL);
    if (!worker->http)
        goto fail;
    worker->grpc = grpc_server_create(&worker->loop, &worker->peers);
    if (pthread_create(&worker->thread, NULL, work, worker) != 0)
        goto fail;
    pthread_setname_np(worker->thread, is_admin ? "ration-admin" : "ration-worker");
    return worker;

fail: /* the process ends next */
    free(worker);
    return NULL;
}

void worker_deal(struct worker *worker, struct arrival arrival)
{
    worker->engine.service->connection_count += arrival.fd >= 0;
    pthread_mutex_lock(&worker->lock);
    buffer_add_bytes(&worker->arrivals, &arrival, sizeof arrival);
    pthread_mutex_unlock(&worker->lock);
    uv_async_send(&worker->wake);
}

void worker_begin_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->must_stop = true;
    uv_async_send(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
}

void worker_join(struct worker *worker)
{
    pthread_join(worker->thread, NULL);
}

void worker_free(struct worker *worker)
{
    uv_loop_close(&worker->loop);
    grpc_server_free(worker->grpc);
    http_server_free(worker->http);
    engine_free(&worker->engine);
    free(worker);
}
