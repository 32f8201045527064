#include "valkey/client.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "valkey/node.h"

#include <stdio.h>
#include <stdlib.h>

/* The target of an ASK owns no lane yet, but will be needed again. */
#define KEEP_UNUSED_NODE_MS 5000

#define FOR_EACH_NODE(node, client) \
    for (struct node * (node) = LIST_FIRST(&(client)->nodes); node; (node) = LIST_NEXT(node, link))

struct valkey {
    struct node_owner owner;
    uv_timer_t timer;
    uint64_t patience_ms;
    uint64_t last_tick_ms;

    LIST_HEAD(, node) nodes;
    struct node *seed;
    struct node *owners[LANE_COUNT];
    bool is_cluster;
    bool is_map_stale;
    bool awaits_map;
    size_t next_asked;
    char problem[256];
};

static struct valkey *client_of(const struct node *node)
{
    return CONTAINER_OF(node->owner, struct valkey, owner);
}

static struct node *find_node(struct valkey *client, struct text host, uint16_t port)
{
    FOR_EACH_NODE (node, client)
        if (node->port == port && text_is(host, node->host))
            return node;
    struct node *node = node_create(&client->owner, host, port);
    LIST_INSERT_HEAD(&client->nodes, node, link);
    return node;
}

/* A node that names no host means the one that it was reached at. */
static struct node *find_announced(struct node *teller, struct text host, uint64_t port)
{
    return text_is(host, "?") || port > UINT16_MAX
               ? NULL
               : find_node(client_of(teller), text_or(host, text_of(teller->host)), (uint16_t)port);
}

/* `address` is HOST:PORT, where an IPv6 host has no brackets. */
static struct node *find_at(struct node *teller, struct text address)
{
    const char *colon = address.size ? memrchr(address.data, ':', address.size) : NULL;
    struct text host = {address.data, colon ? (size_t)(colon - address.data) : 0};
    uint64_t port;
    return colon && text_to_number(text_skip(address, host.size + 1), &port)
               ? find_announced(teller, host, port)
               : NULL;
}

static bool depends_on(const struct valkey *client, const struct node *node)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        if (client->owners[lane] == node)
            return true;
    return node == client->seed && !client->is_cluster;
}

static void share_nodes(struct valkey *client)
{
    struct buffer nodes = {0};
    buffer_printf(&nodes, "%s:%u ", client->seed->host, client->seed->port);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        const struct node *node = client->owners[lane];
        if (node && (!lane || node != client->owners[lane - 1]))
            buffer_printf(&nodes, "%s:%u ", node->host, node->port);
    }
    valkey_target_set_nodes(client->owner.target, buffer_text(&nodes));
    buffer_free(&nodes);
}

static void try_known_nodes(struct valkey *client)
{
    struct arena arena = {0};
    for (struct text rest = valkey_target_nodes(client->owner.target, &arena); text_has(rest, ' ');)
        find_at(client->seed, text_take_until(&rest, ' '));
    arena_free(&arena);
}

static void on_slots(struct request *request, redisReply *reply)
{
    struct node *node = CONTAINER_OF(request, struct node, slots);
    struct valkey *client = client_of(node);
    request->done = NULL;
    if (!reply)
        return;
    for (size_t i = 0; i < reply->elements; i++) {
        const redisReply *range = reply_at(reply, i);
        const redisReply *primary = reply_at(range, 2);
        for (unsigned lane = 0; lane < LANE_COUNT; lane++)
            if (reply_at(range, 0)->integer <= lane_slot(lane) &&
                lane_slot(lane) <= reply_at(range, 1)->integer)
                client->owners[lane] = find_announced(node, reply_text(reply_at(primary, 0)),
                                                      (uint64_t)reply_at(primary, 1)->integer);
    }
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        if (!client->owners[lane])
            snprintf(client->problem, sizeof client->problem, "%s:%u: no node serves the slot %u",
                     node->host, node->port, lane_slot(lane));
    share_nodes(client);
    client->awaits_map = false;
    freeReplyObject(reply);
}

static void ask_for_slots(struct node *node)
{
    client_of(node)->is_map_stale = false;
    node->slots.done = on_slots;
    node_send(node, &node->slots);
    link_flush(node->connection);
}

static void on_ready(struct node *node, bool is_cluster)
{
    struct valkey *client = client_of(node);
    if (node != client->seed && !is_cluster)
        return;
    if (is_cluster && !client->is_cluster)
        ask_for_slots(node);
    for (unsigned lane = 0; !is_cluster && lane < LANE_COUNT; lane++)
        client->owners[lane] = node;
    client->is_cluster = is_cluster;
}

static void on_failure(struct node *node, const char *cause, bool is_lost)
{
    struct valkey *client = client_of(node);
    if (depends_on(client, node))
        snprintf(client->problem, sizeof client->problem, "%s:%u: %s", node->host, node->port,
                 cause);
    client->is_map_stale |= is_lost;
}

static bool redirect(struct node *node, struct request *request, struct text where,
                     bool is_for_good)
{
    text_take_until(&where, ' ');
    struct node *next = find_at(node, where);
    if (next && is_for_good) {
        client_of(node)->owners[request->lane] = next;
        client_of(node)->is_map_stale = true;
    }
    if (!next || !next->connection)
        return false;
    request->awaits_asking = !is_for_good;
    node_send(next, request);
    link_flush(next->connection);
    return true;
}

static bool is_needed(const struct valkey *client, const struct node *node)
{
    return depends_on(client, node) || node == client->seed || !STAILQ_EMPTY(&node->awaited) ||
           (node->is_ready && uv_hrtime() / NS_PER_MS - node->heard_at_ms < KEEP_UNUSED_NODE_MS);
}

static bool is_sound(const struct node *node)
{
    return node && node->is_ready && node_silence_ms(node) < VALKEY_TICK_MS;
}

static bool can_be_asked(const struct node *node)
{
    return client_of(node)->is_cluster && is_sound(node) && !node->slots.done;
}

/* Each time from another node, since one that is cut off has an old map. */
static void refresh_map(struct valkey *client)
{
    size_t count = 0;
    FOR_EACH_NODE (node, client)
        count += can_be_asked(node);
    if (!count)
        try_known_nodes(client);
    size_t chosen = count ? client->next_asked++ % count : 0;
    FOR_EACH_NODE (node, client)
        if (can_be_asked(node) && chosen-- == 0)
            ask_for_slots(node);
}

static void on_tick(uv_timer_t *timer)
{
    struct valkey *client = timer->data;
    uint64_t now_ms = uv_hrtime() / NS_PER_MS, half_ms = client->patience_ms / 2;
    bool has_stood_still = now_ms - client->last_tick_ms > half_ms;
    client->last_tick_ms = now_ms;
    for (struct node *node = LIST_FIRST(&client->nodes), *next; node; node = next) {
        next = LIST_NEXT(node, link);
        /* The whole machine may have, with Valkey on it. */
        if (has_stood_still && node_silence_ms(node) > half_ms)
            node->heard_at_ms = now_ms - half_ms;
        if (node_silence_ms(node) >= client->patience_ms)
            link_read(node->connection); /* this thread may be the one that was away */
        if (node_silence_ms(node) >= client->patience_ms)
            node_drop(node, "it does not answer");
        if (!is_needed(client, node))
            node_free(node);
        else if (!node->connection)
            node_connect(node);
    }
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        client->is_map_stale |= !is_sound(client->owners[lane]);
    if (client->is_map_stale && (client->is_cluster || !client->owners[0]))
        refresh_map(client);
}

struct valkey *valkey_open(uv_loop_t *loop, struct valkey_target *target, uint64_t patience_ms)
{
    struct valkey *client = must(malloc(sizeof *client));
    *client =
        (struct valkey){{loop, target, on_ready, on_failure, redirect}, .patience_ms = patience_ms};
    uv_timer_init(loop, &client->timer);
    client->timer.data = client;
    uv_timer_start(&client->timer, on_tick, VALKEY_TICK_MS, VALKEY_TICK_MS);
    client->seed = find_node(client, text_of(target->host), target->port);
    return client;
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void valkey_close(struct valkey *client)
{
    memset((void *)client->owners, 0, sizeof client->owners);
    for (struct node *node = LIST_FIRST(&client->nodes), *next; node; node = next) {
        next = LIST_NEXT(node, link);
        node_free(node);
    }
    uv_close((uv_handle_t *)&client->timer, on_closed);
}

void valkey_revive(struct valkey *client)
{
    client->awaits_map = client->is_cluster;
    FOR_EACH_NODE (node, client) {
        if (!node->is_ready)
            node_restart(node);
        else if (client->is_cluster && !node->slots.done)
            ask_for_slots(node);
    }
}

/* With a map, only its own nodes are worth waiting for. */
static bool is_connecting(const struct valkey *client)
{
    FOR_EACH_NODE (node, client)
        if (!node->failure_count &&
            (client->owners[0] && !client->awaits_map ? !node->is_ready && depends_on(client, node)
                                                      : !node->is_ready || node->slots.done))
            return true;
    return false;
}

void valkey_await(struct valkey *client)
{
    for (bool is_first = true; is_connecting(client);) {
        uv_run(client->owner.loop, UV_RUN_ONCE);
        if (is_first && client->seed->failure_count && !client->owners[0]) {
            is_first = false;
            try_known_nodes(client);
        }
    }
    client->awaits_map = false;
}

bool valkey_is_cluster(const struct valkey *client)
{
    return client->is_cluster;
}

bool valkey_is_reachable(const struct valkey *client, unsigned lane)
{
    const struct node *node = client->owners[lane];
    return node && node->connection && !node->failure_count;
}

uint64_t valkey_connected_at_ns(const struct valkey *client, unsigned lane)
{
    const struct node *node = client->owners[lane];
    return node && node->is_ready ? node->ready_at_ns : UINT64_MAX;
}

bool valkey_is_turned_down(const struct valkey *client)
{
    return strstr(client->problem, "WRONGPASS") || strstr(client->problem, "NOAUTH") ||
           strstr(client->problem, "NOPERM") || strstr(client->problem, TOO_OLD);
}

const char *valkey_problem(const struct valkey *client)
{
    return client->problem;
}

void valkey_send(struct valkey *client, struct request *request)
{
    request->redirect_count = 0;
    request->sends_source = request->awaits_asking = false;
    node_send(client->owners[request->lane], request);
}

void valkey_flush(struct valkey *client)
{
    FOR_EACH_NODE (node, client)
        if (node->connection && link_output(node->connection)->size)
            link_flush(node->connection);
}

void valkey_read(struct valkey *client)
{
    FOR_EACH_NODE (node, client)
        if (!STAILQ_EMPTY(&node->awaited))
            link_read(node->connection);
}
