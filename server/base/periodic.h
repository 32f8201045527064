/* A thread that runs a step, pauses, and runs it again. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Returns how many milliseconds to pause. */
typedef uint64_t periodic_fn(void *context);

/* Zeroed, it is stopped. */
struct periodic {
    const char *name;
    periodic_fn *step;
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t changed;
    bool is_running;
    bool is_woken;
};

/* Logs why it failed. */
bool periodic_start(struct periodic *periodic, const char *name, periodic_fn *step, void *context);
/* Waits for the step in hand. One that was never started may be stopped too. */
void periodic_stop(struct periodic *periodic);
/* Ends the present pause, or the next. Any thread. */
void periodic_wake(struct periodic *periodic);
