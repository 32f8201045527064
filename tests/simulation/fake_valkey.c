#include "fake_valkey.h"

#include "../unit/support.h"
#include "base/memory.h"
#include "base/random.h"
#include "valkey/link.h"
#include "valkey/request.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>
#include <sys/queue.h>

struct fake_valkey fake_valkey;

struct packet {
    STAILQ_ENTRY(packet) next;
    uint64_t due_ns;
    struct buffer bytes; /* none where the connection ends */
};

STAILQ_HEAD(packets, packet);

struct link {
    TAILQ_ENTRY(link) next;
    uv_loop_t *loop; /* NULL once it is closed; what it has sent still arrives */
    struct machine *machine;
    unsigned node;
    struct link_events events;
    struct buffer output;
    struct packets requests;
    struct packets replies;
    bool is_broken;
};

static TAILQ_HEAD(, link) links = TAILQ_HEAD_INITIALIZER(links);
static lua_State *lua;
static struct machine machine;
static struct actor server;
static uv_loop_t server_loop;
static bool is_stopping;

uint64_t chance(uint64_t bound)
{
    return below(bound);
}

void chance_seed(uint64_t number)
{
    seed = number;
}

/* This stands in for base/random.c. */
uint64_t random_number(void)
{
    return below(UINT64_MAX);
}

static void send_packet(struct packets *packets, struct text bytes, const uv_loop_t *to)
{
    struct packet *packet = must(calloc(1, sizeof *packet));
    packet->due_ns = world_now_ns + fake_valkey.latency_ns + below(fake_valkey.latency_ns);
    buffer_add(&packet->bytes, bytes);
    STAILQ_INSERT_TAIL(packets, packet, next);
    fake_valkey.network_bytes += bytes.size;
    if (to)
        world_wake(to, packet->due_ns);
}

static void drop_first(struct packets *packets)
{
    struct packet *packet = STAILQ_FIRST(packets);
    STAILQ_REMOVE_HEAD(packets, next);
    buffer_free(&packet->bytes);
    free(packet);
}

static void break_link(struct link *link)
{
    while (!STAILQ_EMPTY(&link->requests))
        drop_first(&link->requests);
    if (!link->is_broken)
        send_packet(&link->replies, TEXT(""), link->loop);
    link->is_broken = true;
}

void fake_node_break_connections(unsigned node)
{
    for (struct link *link = TAILQ_FIRST(&links); link; link = TAILQ_NEXT(link, next))
        if (link->node == node)
            break_link(link);
}

struct link *link_open(uv_loop_t *loop, const struct valkey_target *target, const char *host,
                       uint16_t port, unsigned attempt, struct link_events events)
{
    (void)target, (void)host, (void)attempt;
    struct link *link = must(malloc(sizeof *link));
    *link = (struct link){
        .loop = loop, .machine = world_machine(), .node = port - 1U, .events = events};
    STAILQ_INIT(&link->requests);
    STAILQ_INIT(&link->replies);
    TAILQ_INSERT_TAIL(&links, link, next);
    if (fake_valkey.nodes[link->node].down_until_ns > world_now_ns)
        break_link(link);
    return link;
}

void link_close(struct link *link)
{
    link->loop = NULL;
}

struct buffer *link_output(struct link *link)
{
    return &link->output;
}

void link_flush(struct link *link)
{
    if (link->machine->is_crashed)
        break_link(link);
    if (link->output.size && !link->is_broken)
        send_packet(&link->requests, buffer_text(&link->output), &server_loop);
    link->output.size = 0;
}

static uint64_t first_due_ns(const struct link *link, const struct packets *packets)
{
    return STAILQ_EMPTY(packets)
               ? NEVER
               : MAX(STAILQ_FIRST(packets)->due_ns, link->machine->cut_off_until_ns);
}

static uint64_t request_due_ns(const struct link *link)
{
    return MAX(first_due_ns(link, &link->requests), fake_valkey.nodes[link->node].paused_until_ns);
}

void link_read(struct link *link)
{
    while (link->loop && first_due_ns(link, &link->replies) <= world_now_ns) {
        redisReader *reader = redisReaderCreate();
        const struct buffer *bytes = &STAILQ_FIRST(&link->replies)->bytes;
        bool is_end = !bytes->size;
        redisReaderFeed(reader, bytes->data, bytes->size);
        drop_first(&link->replies);
        if (is_end)
            link->events.on_failure(link->events.context, "the connection broke");
        for (void *reply; link->loop && redisReaderGetReply(reader, &reply) == REDIS_OK && reply;)
            link->events.on_reply(link->events.context, reply);
        redisReaderFree(reader);
    }
}

static void call_lua(int argument_count, int result_count)
{
    if (lua_pcall(lua, argument_count, result_count, 0) == LUA_OK)
        return;
    fprintf(stderr, "%s\n", lua_tostring(lua, -1));
    abort();
}

static void serve(struct link *link)
{
    const struct buffer *bytes = &STAILQ_FIRST(&link->requests)->bytes;
    lua_getglobal(lua, "serve");
    lua_pushinteger(lua, link->node + 1);
    lua_pushlstring(lua, bytes->data, bytes->size);
    call_lua(2, 1);
    bool is_greeting = memmem(bytes->data, MIN(bytes->size, 16), "HELLO", 5);
    drop_first(&link->requests);
    struct text replies;
    replies.data = lua_tolstring(lua, -1, &replies.size);
    if (!is_greeting && below(1000) < fake_valkey.lost_replies_per_mille)
        break_link(link);
    else
        send_packet(&link->replies, replies, link->loop);
    lua_pop(lua, 1);
}

static void free_link(struct link *link)
{
    TAILQ_REMOVE(&links, link, next);
    break_link(link);
    while (!STAILQ_EMPTY(&link->replies))
        drop_first(&link->replies);
    buffer_free(&link->output);
    free(link);
}

bool links_deliver(const uv_loop_t *loop)
{
    for (struct link *link = TAILQ_FIRST(&links); link; link = TAILQ_NEXT(link, next)) {
        if (loop == &server_loop && request_due_ns(link) <= world_now_ns)
            serve(link);
        else if (loop == &server_loop && !link->loop && STAILQ_EMPTY(&link->requests))
            free_link(link);
        else if (link->loop == loop && first_due_ns(link, &link->replies) <= world_now_ns)
            link_read(link);
        else
            continue;
        return true;
    }
    return false;
}

uint64_t links_next_ns(const uv_loop_t *loop)
{
    uint64_t next_ns = NEVER;
    for (struct link *link = TAILQ_FIRST(&links); link; link = TAILQ_NEXT(link, next)) {
        if (link->loop == loop)
            link_flush(link); /* as a real one does once it is connected */
        if (loop == &server_loop || link->loop == loop)
            next_ns = MIN(next_ns, link->loop == loop ? first_due_ns(link, &link->replies)
                                                      : request_due_ns(link));
    }
    return next_ns;
}

void fake_node_do(unsigned node, const char *action)
{
    lua_getglobal(lua, action);
    lua_pushinteger(lua, node + 1);
    call_lua(1, 0);
}

static int now_us(lua_State *state)
{
    lua_pushinteger(state, (lua_Integer)(world_now_ns / 1000 + ORIGIN_MS * 1000) +
                               fake_valkey.clock_step_ms * 1000);
    return 1;
}

static int sha1(lua_State *state)
{
    struct text source;
    source.data = lua_tolstring(state, 1, &source.size);
    struct script script = script_of(source);
    lua_pushstring(state, script.hash);
    return 1;
}

static void run_server(void *unused)
{
    (void)unused;
    while (!is_stopping)
        uv_run(&server_loop, UV_RUN_ONCE);
}

void fake_valkey_start(unsigned node_count)
{
    fake_valkey = (struct fake_valkey){node_count, .latency_ns = MS / 10};
    lua = luaL_newstate();
    luaL_openlibs(lua);
    lua_register(lua, "now_us", now_us);
    lua_register(lua, "sha1", sha1);
    luaL_loadfile(lua, FAKE_VALKEY_SOURCE);
    call_lua(0, 0);
    fake_node_do(node_count - 1, "reset");
    is_stopping = false;
    world_spawn(&server, &machine, run_server, NULL);
}

void fake_valkey_stop(void)
{
    is_stopping = true;
    world_wake(&server_loop, 0);
    world_join(&server);
    for (struct link *link = TAILQ_FIRST(&links), *later; link; link = later) {
        later = TAILQ_NEXT(link, next);
        free_link(link);
    }
    lua_close(lua);
}
