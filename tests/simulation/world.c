#include "world.h"

#include "base/arena.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#define MAX_ACTORS 32
#define MAX_HANDLES 256
/* So that no loop can spin without time passing. */
#define TURN_NS 1000

uint64_t world_now_ns;

static struct actor first;
static struct actor *actors[MAX_ACTORS];
static struct actor *running;

static struct handle {
    uv_handle_t *handle;
    uint64_t due_ns;
    uint64_t repeat_ns;
    uv_timer_cb on_timer;
    uv_prepare_cb on_prepare;
    uv_close_cb on_closed;
} handles[MAX_HANDLES];
static size_t handle_count;

static uint64_t ready_ns(const struct actor *actor)
{
    return MAX(actor->wake_ns, actor->machine->paused_until_ns);
}

static void pass_turn(struct actor *self)
{
    struct actor *next = NULL;
    for (size_t i = 0; i < MAX_ACTORS; i++)
        if (actors[i] && !actors[i]->has_ended && (!next || ready_ns(actors[i]) < ready_ns(next)))
            next = actors[i];
    assert(next && ready_ns(next) != NEVER);
    world_now_ns = MAX(world_now_ns, ready_ns(next)) + TURN_NS;
    running = next;
    if (next == self)
        return;
    bool has_ended = self->has_ended;
    sem_post(&next->turn);
    if (!has_ended)
        sem_wait(&self->turn);
}

void world_sleep(uint64_t ns)
{
    running->wake_ns = world_now_ns + ns;
    pass_turn(running);
}

void world_begin(struct machine *machine)
{
    world_now_ns = 1000 * MS;
    first = (struct actor){.machine = machine};
    sem_init(&first.turn, 0, 0);
    actors[0] = running = &first;
}

static void *act(void *context)
{
    struct actor *actor = context;
    sem_wait(&actor->turn);
    actor->run(actor->context);
    arena_drop_spares();
    actor->has_ended = true;
    pass_turn(actor);
    return NULL;
}

void world_spawn(struct actor *actor, struct machine *machine, void (*run)(void *), void *context)
{
    *actor = (struct actor){machine, run, context, .wake_ns = world_now_ns};
    sem_init(&actor->turn, 0, 0);
    size_t place = 0;
    while (actors[place])
        place++;
    actors[place] = actor;
    pthread_create(&actor->thread, NULL, act, actor);
}

void world_join(struct actor *actor)
{
    while (!actor->has_ended)
        world_sleep(MS);
    pthread_join(actor->thread, NULL);
    for (size_t i = 0; i < MAX_ACTORS; i++)
        if (actors[i] == actor)
            actors[i] = NULL;
}

struct machine *world_machine(void)
{
    return running->machine;
}

void world_wake(const uv_loop_t *loop, uint64_t at_ns)
{
    for (size_t i = 0; i < MAX_ACTORS; i++)
        if (actors[i] && actors[i]->loop == loop)
            actors[i]->wake_ns = MIN(actors[i]->wake_ns, at_ns);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
 */

int __wrap_usleep(unsigned microseconds)
{
    world_sleep(microseconds * 1000ULL);
    return 0;
}

int __wrap_clock_gettime(clockid_t id, struct timespec *now)
{
    uint64_t ns = world_now_ns;
    if (id == CLOCK_REALTIME)
        ns += (ORIGIN_MS + (uint64_t)running->machine->wall_skew_ms) * MS;
    *now = (struct timespec){(time_t)(ns / (1000 * MS)), (long)(ns % (1000 * MS))};
    return 0;
}

uint64_t uv_hrtime(void)
{
    return world_now_ns;
}

int uv_loop_init(uv_loop_t *loop)
{
    *loop = (uv_loop_t){.time = world_now_ns / MS};
    return 0;
}

int uv_loop_close(uv_loop_t *loop)
{
    (void)loop;
    return 0;
}

void uv_update_time(uv_loop_t *loop)
{
    loop->time = world_now_ns / MS;
}

uint64_t uv_now(const uv_loop_t *loop)
{
    return loop->time;
}

void uv_stop(uv_loop_t *loop)
{
    loop->stop_flag = 1;
}

static struct handle *find_handle(const void *handle)
{
    size_t place = 0;
    while (place < handle_count && handles[place].handle != handle)
        place++;
    handle_count += place == handle_count;
    assert(handle_count < MAX_HANDLES);
    return &handles[place];
}

static int add_handle(uv_loop_t *loop, void *own, uv_handle_type type)
{
    uv_handle_t *handle = own;
    handle->loop = loop;
    handle->type = type;
    *find_handle(NULL) = (struct handle){handle, .due_ns = NEVER};
    return 0;
}

int uv_timer_init(uv_loop_t *loop, uv_timer_t *timer)
{
    return add_handle(loop, timer, UV_TIMER);
}

int uv_timer_start(uv_timer_t *timer, uv_timer_cb on_timer, uint64_t wait_ms, uint64_t repeat_ms)
{
    *find_handle(timer) = (struct handle){(uv_handle_t *)timer, (timer->loop->time + wait_ms) * MS,
                                          repeat_ms * MS, .on_timer = on_timer};
    return 0;
}

int uv_timer_stop(uv_timer_t *timer)
{
    find_handle(timer)->due_ns = NEVER;
    return 0;
}

int uv_prepare_init(uv_loop_t *loop, uv_prepare_t *prepare)
{
    return add_handle(loop, prepare, UV_PREPARE);
}

int uv_prepare_start(uv_prepare_t *prepare, uv_prepare_cb on_prepare)
{
    find_handle(prepare)->on_prepare = on_prepare;
    return 0;
}

int uv_prepare_stop(uv_prepare_t *prepare)
{
    return uv_prepare_start(prepare, NULL);
}

void uv_close(uv_handle_t *handle, uv_close_cb on_closed)
{
    *find_handle(handle) = (struct handle){handle, NEVER, .on_closed = on_closed};
}

#define FOR_EACH_HANDLE(own, loop)                                                 \
    for (struct handle * (own) = handles; (own) < handles + handle_count; (own)++) \
        if ((own)->handle && (own)->handle->loop == (loop))

static void run_timers(uv_loop_t *loop)
{
    uv_update_time(loop);
    FOR_EACH_HANDLE (own, loop) {
        if (own->due_ns > world_now_ns)
            continue;
        own->due_ns = own->repeat_ns ? world_now_ns + own->repeat_ns : NEVER;
        own->on_timer((uv_timer_t *)own->handle);
    }
}

static bool finish_closing(const uv_loop_t *loop)
{
    FOR_EACH_HANDLE (own, loop) {
        struct handle closed = *own;
        if (!closed.on_closed)
            continue;
        *own = (struct handle){0};
        closed.on_closed(closed.handle);
        return true;
    }
    return false;
}

/* In the order of libuv 1.44. The product runs a loop to its end only to close it. */
int uv_run(uv_loop_t *loop, uv_run_mode mode)
{
    if (mode != UV_RUN_DEFAULT && !loop->stop_flag) {
        run_timers(loop);
        FOR_EACH_HANDLE (own, loop)
            if (own->on_prepare)
                own->on_prepare((uv_prepare_t *)own->handle);
        running->wake_ns = links_next_ns(loop);
        if (mode == UV_RUN_NOWAIT || loop->stop_flag)
            running->wake_ns = 0;
        FOR_EACH_HANDLE (own, loop)
            running->wake_ns = MIN(running->wake_ns, own->due_ns);
        running->loop = loop;
        pass_turn(running);
        running->loop = NULL;
        uv_update_time(loop);
        while (links_deliver(loop))
            continue;
        if (mode == UV_RUN_ONCE)
            run_timers(loop);
    }
    while (finish_closing(loop))
        continue;
    loop->stop_flag = 0;
    return 1;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
 */
