#include "net/handler_threads.h"

#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

STAILQ_HEAD(exchange_queue, exchange);

struct handler_thread {
    struct handler_threads *all;
    struct engine engine;
    pthread_t thread;
    pthread_cond_t has_work;
    struct exchange_queue waiting;
};

struct handler_threads {
    void (*on_done)(struct exchange *exchange);
    uv_async_t wake;

    pthread_mutex_t lock; /* for what follows */
    struct handler_thread by_place[METHOD_PLACES - ON_WRITE_THREAD];
    struct exchange_queue done;
    bool is_stopping;
};

static void run_exchange(struct engine *engine, struct exchange *exchange, bool is_stopping)
{
    struct engine *own = exchange->rpc.engine;
    exchange->rpc.engine = engine;
    if (is_stopping)
        rpc_fail(&exchange->rpc, RPC_UNAVAILABLE, "the server is stopping");
    else
        exchange_run(exchange);
    engine_flush(engine);
    assert(exchange->status);
    exchange->rpc.engine = own;
}

static void *run(void *context)
{
    struct handler_thread *thread = context;
    struct handler_threads *all = thread->all;
    pthread_setname_np(pthread_self(), "ration-admin");
    pthread_mutex_lock(&all->lock);
    while (!all->is_stopping || !STAILQ_EMPTY(&thread->waiting)) {
        struct exchange *exchange = STAILQ_FIRST(&thread->waiting);
        if (!exchange) {
            pthread_cond_wait(&thread->has_work, &all->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&thread->waiting, link);
        bool is_stopping = all->is_stopping;
        pthread_mutex_unlock(&all->lock);
        run_exchange(&thread->engine, exchange, is_stopping);
        pthread_mutex_lock(&all->lock);
        STAILQ_INSERT_TAIL(&all->done, exchange, link);
        uv_async_send(&all->wake);
    }
    pthread_mutex_unlock(&all->lock);
    engine_close(&thread->engine);
    arena_drop_spares();
    return NULL;
}

static void hand_back(uv_async_t *wake)
{
    struct handler_threads *threads = CONTAINER_OF(wake, struct handler_threads, wake);
    pthread_mutex_lock(&threads->lock);
    struct exchange *exchange = STAILQ_FIRST(&threads->done);
    STAILQ_INIT(&threads->done);
    pthread_mutex_unlock(&threads->lock);
    for (struct exchange *next; exchange; exchange = next) {
        next = STAILQ_NEXT(exchange, link);
        threads->on_done(exchange);
    }
}

struct handler_threads *handler_threads_start(struct service *service, uv_loop_t *loop,
                                              void (*on_done)(struct exchange *exchange))
{
    struct handler_threads *threads = must(calloc(1, sizeof *threads));
    threads->on_done = on_done;
    STAILQ_INIT(&threads->done);
    bool is_started = uv_async_init(loop, &threads->wake, hand_back) == 0;
    for (enum method_place place = ON_WRITE_THREAD; is_started && place < METHOD_PLACES; place++) {
        struct handler_thread *thread = &threads->by_place[place - ON_WRITE_THREAD];
        thread->all = threads;
        STAILQ_INIT(&thread->waiting);
        engine_init(&thread->engine, service, store_open(service->store, NULL));
        is_started = pthread_create(&thread->thread, NULL, run, thread) == 0;
    }
    return is_started ? threads
                      : NULL; /* NOLINT(clang-analyzer-unix.Malloc): the process ends next */
}

void handler_threads_run(struct handler_threads *threads, struct exchange *exchange)
{
    assert(exchange->rpc.method->runs != ON_EVENT_LOOP && !exchange->rpc.lease);
    struct handler_thread *thread =
        &threads->by_place[exchange->rpc.method->runs - ON_WRITE_THREAD];
    pthread_mutex_lock(&threads->lock);
    STAILQ_INSERT_TAIL(&thread->waiting, exchange, link);
    pthread_cond_signal(&thread->has_work);
    pthread_mutex_unlock(&threads->lock);
}

void handler_threads_stop(struct handler_threads *threads)
{
    pthread_mutex_lock(&threads->lock);
    threads->is_stopping = true;
    for (size_t i = 0; i < COUNT_OF(threads->by_place); i++)
        pthread_cond_signal(&threads->by_place[i].has_work);
    pthread_mutex_unlock(&threads->lock);
    for (size_t i = 0; i < COUNT_OF(threads->by_place); i++)
        pthread_join(threads->by_place[i].thread, NULL);
    hand_back(&threads->wake);
    uv_close((uv_handle_t *)&threads->wake, NULL);
}

void handler_threads_free(struct handler_threads *threads)
{
    for (size_t i = 0; threads && i < COUNT_OF(threads->by_place); i++)
        engine_free(&threads->by_place[i].engine);
    free(threads);
}
