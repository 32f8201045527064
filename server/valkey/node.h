/* One Valkey server: a link that is opened again when it fails, and the requests that await their
 * replies on it. For client.c alone. */
#pragma once

#include "valkey/link.h"
#include "valkey/request.h"

/* How often a lost node is tried again. */
#define VALKEY_TICK_MS 50

#define TOO_OLD "it is too old: ration needs Valkey, or Redis 6.2 or later"

struct node;

/* What the nodes of one client share. */
struct node_owner {
    uv_loop_t *loop;
    struct valkey_target *target;
    void (*on_ready)(struct node *node, bool is_cluster);
    void (*on_failure)(struct node *node, const char *cause, bool is_lost);
    /* `where` is "SLOT HOST:PORT". False if the request did not go out again. */
    bool (*redirect)(struct node *node, struct request *request, struct text where,
                     bool is_for_good);
};

struct node {
    LIST_ENTRY(node) link;
    struct node_owner *owner;
    char *host;
    uint16_t port;

    struct link *connection; /* NULL between attempts */
    STAILQ_HEAD(, request) awaited;
    struct buffer held_back; /* until it is logged in to the right database */
    struct request hello;
    struct request select;
    struct request slots; /* in flight while it has a `done` */
    bool is_cluster;
    bool is_ready;
    unsigned attempt;
    unsigned failure_count; /* since it was last ready */
    unsigned brief_count;   /* connections in a row that broke at once */
    uint64_t opened_at_ms;
    uint64_t ready_at_ns;
    uint64_t heard_at_ms; /* or when it began to owe a reply */
};

/* Opens a link to it. */
struct node *node_create(struct node_owner *owner, struct text host, uint16_t port);
void node_free(struct node *node);

void node_connect(struct node *node);
/* Both end what is in flight without a reply. The first counts as no failure. */
void node_restart(struct node *node);
void node_drop(struct node *node, const char *cause);
/* The node must have a connection. */
void node_send(struct node *node, struct request *request);
/* How long it has owed a reply without sending any. */
uint64_t node_silence_ms(const struct node *node);
