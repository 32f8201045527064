#include "base/periodic.h"

#include "base/arena.h"
#include "base/condition.h"
#include "base/log.h"

static void *run(void *context)
{
    struct periodic *periodic = context;
    pthread_setname_np(pthread_self(), periodic->name);
    for (bool is_running = true; is_running;) {
        uint64_t pause_ms = periodic->step(periodic->context);
        pthread_mutex_lock(&periodic->lock);
        if (periodic->is_running && !periodic->is_woken && pause_ms)
            condition_wait(&periodic->changed, &periodic->lock, pause_ms);
        periodic->is_woken = false;
        is_running = periodic->is_running;
        pthread_mutex_unlock(&periodic->lock);
    }
    arena_drop_spares();
    return NULL;
}

bool periodic_start(struct periodic *periodic, const char *name, periodic_fn *step, void *context)
{
    pthread_mutex_lock(&periodic->lock);
    periodic->name = name;
    periodic->step = step;
    periodic->context = context;
    bool is_running = periodic->is_running =
        pthread_create(&periodic->thread, NULL, run, periodic) == 0;
    pthread_mutex_unlock(&periodic->lock);
    if (!is_running)
        log_error("cannot start a thread");
    return is_running;
}

void periodic_stop(struct periodic *periodic)
{
    pthread_mutex_lock(&periodic->lock);
    bool was_running = periodic->is_running;
    periodic->is_running = false;
    pthread_cond_signal(&periodic->changed);
    pthread_mutex_unlock(&periodic->lock);
    if (was_running)
        pthread_join(periodic->thread, NULL);
}

void periodic_wake(struct periodic *periodic)
{
    pthread_mutex_lock(&periodic->lock);
    periodic->is_woken = true;
    pthread_cond_signal(&periodic->changed);
    pthread_mutex_unlock(&periodic->lock);
}
