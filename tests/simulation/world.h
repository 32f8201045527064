/* Simulated time, and the threads that live in it. Only one runs at a time, and each only until it
 * waits, so a seed decides all that happens. It stands in for the clocks, for libuv and for
 * sleeping. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#define MS 1000000ULL
#define NEVER UINT64_MAX
#define ORIGIN_MS 1798761600000ULL

struct machine {
    int64_t wall_skew_ms;
    uint64_t paused_until_ns;
    bool is_crashed; /* its threads still run to their end, but nothing gets out */
    uint64_t cut_off_until_ns;
};

struct actor {
    struct machine *machine;
    void (*run)(void *context);
    void *context;
    uint64_t wake_ns;
    uv_loop_t *loop; /* that it waits in */
    bool has_ended;
    pthread_t thread;
    sem_t turn;
};

extern uint64_t world_now_ns;

/* The caller becomes the first actor. */
void world_begin(struct machine *machine);
void world_spawn(struct actor *actor, struct machine *machine, void (*run)(void *), void *context);
void world_join(struct actor *actor);
void world_sleep(uint64_t ns);
struct machine *world_machine(void);
/* Has the actor that waits in that loop, if there is one, go on by then. */
void world_wake(const uv_loop_t *loop, uint64_t at_ns);

/* For fake_valkey.c to define: delivers what is due to a loop, and says when more is. */
bool links_deliver(const uv_loop_t *loop);
uint64_t links_next_ns(const uv_loop_t *loop);
