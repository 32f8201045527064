#include "valkey/node.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_REDIRECTS 5
#define MAX_BRIEF_CONNECTIONS 2

static uint64_t now_ms(void)
{
    return uv_hrtime() / NS_PER_MS;
}

uint64_t node_silence_ms(const struct node *node)
{
    return STAILQ_EMPTY(&node->awaited) ? 0 : now_ms() - node->heard_at_ms;
}

void node_send(struct node *node, struct request *request)
{
    if (STAILQ_EMPTY(&node->awaited))
        node->heard_at_ms = now_ms();
    bool may_go = node->is_ready || request == &node->hello || request == &node->select;
    struct buffer *out = may_go ? link_output(node->connection) : &node->held_back;
    if (request->awaits_asking)
        buffer_add(out, TEXT("*1\r\n$6\r\nASKING\r\n"));
    request_write(request, out);
    STAILQ_INSERT_TAIL(&node->awaited, request, link);
}

static void disconnect(struct node *node)
{
    if (node->connection)
        link_close(node->connection);
    node->connection = NULL;
    node->is_ready = false;
    buffer_free(&node->held_back);
    for (struct request *request; (request = STAILQ_FIRST(&node->awaited));) {
        STAILQ_REMOVE_HEAD(&node->awaited, link);
        request->done(request, NULL);
    }
}

void node_drop(struct node *node, const char *cause)
{
    node->owner->on_failure(node, cause, true);
    if (node->is_ready)
        log_warning("cannot use Valkey at %s:%u: %s", node->host, node->port, cause);
    node->attempt += !node->is_ready;
    node->failure_count++;
    disconnect(node);
}

void node_restart(struct node *node)
{
    disconnect(node);
    node->failure_count = 0;
    node_connect(node);
}

/* Idle connections get closed on the way, which says nothing about the node. */
static void on_failure(void *context, const char *cause)
{
    struct node *node = context;
    node->owner->on_failure(node, cause, false);
    node->brief_count = now_ms() - node->opened_at_ms < VALKEY_TICK_MS ? node->brief_count + 1 : 0;
    if (!node->is_ready || node->brief_count > MAX_BRIEF_CONNECTIONS)
        node_drop(node, cause);
    else
        node_restart(node);
}

/* Whether the request went out again. */
static bool sends_again(struct node *node, struct request *request, struct text error)
{
    if (++request->redirect_count > MAX_REDIRECTS)
        return false;
    bool has_moved = text_take_prefix(&error, "MOVED ");
    if (has_moved || text_take_prefix(&error, "ASK "))
        return node->owner->redirect(node, request, error, has_moved);
    if (!text_take_prefix(&error, "NOSCRIPT"))
        return false;
    request->sends_source = true;
    node_send(node, request);
    link_flush(node->connection);
    return true;
}

static bool is_passing(const struct request *request, struct text error)
{
    return (request->own_error && error.data && strstr(error.data, request->own_error)) ||
           text_take_prefix(&error, "TRYAGAIN") || text_take_prefix(&error, "MOVED ") ||
           text_take_prefix(&error, "ASK ");
}

static void on_reply(void *context, redisReply *reply)
{
    struct node *node = context;
    struct request *request = STAILQ_FIRST(&node->awaited);
    node->heard_at_ms = now_ms();
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    if (!request) {
        node_drop(node, is_error ? reply->str : "it sent a reply that nobody asked for");
    } else if (request->awaits_asking) {
        request->awaits_asking = false;
    } else {
        STAILQ_REMOVE_HEAD(&node->awaited, link);
        if (!is_error || !sends_again(node, request, reply_text(reply))) {
            if (!is_error || is_passing(request, reply_text(reply))) {
                request->done(request, reply);
                return;
            }
            /* It is loading, read-only or cut off. A failover may change where its name or
             * its slots lead, so start over. */
            STAILQ_INSERT_HEAD(&node->awaited, request, link);
            node_drop(node, reply->str);
        }
    }
    freeReplyObject(reply);
}

static struct text hello_field(const redisReply *reply, const char *name)
{
    for (size_t i = 0; i < reply->elements; i += 2)
        if (text_is(reply_text(reply_at(reply, i)), name))
            return reply_text(reply_at(reply, i + 1));
    return TEXT("");
}

/* Streams gained XTRIM's MINID, and ranges that leave out their start, in 6.2. */
static bool is_too_old(struct text version)
{
    uint64_t major, minor;
    return text_to_number(text_take_until(&version, '.'), &major) &&
           text_to_number(text_take_until(&version, '.'), &minor) &&
           (major < 6 || (major == 6 && minor < 2));
}

static void become_ready(struct node *node)
{
    node->is_ready = true;
    node->ready_at_ns = uv_hrtime();
    node->failure_count = 0;
    buffer_add(link_output(node->connection), buffer_text(&node->held_back));
    buffer_free(&node->held_back);
    node->owner->on_ready(node, node->is_cluster);
    link_flush(node->connection);
}

static void on_hello(struct request *request, redisReply *reply)
{
    struct node *node = CONTAINER_OF(request, struct node, hello);
    if (!reply)
        return;
    node->is_cluster = text_is(hello_field(reply, "mode"), "cluster");
    if (reply->type == REDIS_REPLY_ERROR || is_too_old(hello_field(reply, "version"))) {
        node_drop(node, TOO_OLD);
    } else if (text_is(hello_field(reply, "mode"), "sentinel")) {
        node_drop(node, "it is a Sentinel; name an endpoint that leads to the primary");
    } else if (!node->is_cluster && text_is(hello_field(reply, "role"), "replica")) {
        node_drop(node, "it is a read-only replica; name the primary");
    } else if (!node->owner->target->database) {
        become_ready(node);
    }
    freeReplyObject(reply);
}

static void on_selected(struct request *request, redisReply *reply)
{
    if (reply)
        become_ready(CONTAINER_OF(request, struct node, select));
    freeReplyObject(reply);
}

void node_connect(struct node *node)
{
    const struct node_owner *owner = node->owner;
    node->opened_at_ms = now_ms();
    node->connection = link_open(owner->loop, owner->target, node->host, node->port, node->attempt,
                                 (struct link_events){on_reply, on_failure, node});
    node_send(node, &node->hello);
    if (owner->target->database)
        node_send(node, &node->select);
}

static void write_greetings(struct node *node, const struct valkey_target *target)
{
    node->hello.done = on_hello;
    node->hello.own_error = "unknown command";
    request_add(&node->hello, TEXT("HELLO"));
    request_add(&node->hello, TEXT("2"));
    if (target->password.size || target->user.size) {
        request_add(&node->hello, TEXT("AUTH"));
        request_add(&node->hello, text_or(target->user, TEXT("default")));
        request_add(&node->hello, target->password);
    }
    node->select.done = on_selected;
    request_add(&node->select, TEXT("SELECT"));
    request_add(&node->select, text_of(target->database));
    request_add(&node->slots, TEXT("CLUSTER"));
    request_add(&node->slots, TEXT("SLOTS"));
}

struct node *node_create(struct node_owner *owner, struct text host, uint16_t port)
{
    struct node *node = must(malloc(sizeof *node));
    *node =
        (struct node){.owner = owner, .host = must(strndup(host.data, host.size)), .port = port};
    STAILQ_INIT(&node->awaited);
    write_greetings(node, owner->target);
    node_connect(node);
    return node;
}

void node_free(struct node *node)
{
    disconnect(node);
    LIST_REMOVE(node, link);
    buffer_free(&node->hello.words);
    buffer_free(&node->select.words);
    buffer_free(&node->slots.words);
    free(node->host);
    free(node);
}
