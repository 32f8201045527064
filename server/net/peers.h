/* One worker's connections, of both protocols. When descriptors or memory run short, it sheds the
 * one that deserves them least, so idle, slow and greedy clients cannot keep a gateway out. */
#pragma once

#include "service/engine.h"

#include <sys/queue.h>

struct peer {
    TAILQ_ENTRY(peer) link;
    struct peer_list *list; /* NULL once it is shed */
    int fd;
    bool is_trusted; /* by its address */
    size_t held_bytes;
};

TAILQ_HEAD(peer_list, peer);

struct peers {
    struct engine *engine;
    /* Each with the least recently useful first. */
    struct peer_list unproven;
    struct peer_list proven;
    size_t held_bytes;
};

void peers_init(struct peers *peers, struct engine *engine);
void peers_add(struct peers *peers, struct peer *peer, int fd);
void peers_remove(struct peers *peers, struct peer *peer);

/* It has made a call that it had the right to make. */
void peers_prove(struct peers *peers, struct peer *peer);

/* Says how much of requests and replies it holds now. This may shed any connection. */
void peers_hold(struct peers *peers, struct peer *peer, size_t held_bytes);

/* A shed socket is only shut down; its owner closes it on seeing that. */
void peers_shed_idlest(struct peers *peers);
