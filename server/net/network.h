/* The listeners, and the workers that their connections are dealt to. */
#pragma once

#include "net/endpoint.h"
#include "net/worker.h"

struct listener {
    struct endpoint endpoint;
    enum port port;
    int fd; /* -1 until it listens */
};

/* Each port has at least one. */
struct listeners {
    struct listener *items;
    size_t count;
};

struct network {
    /* Given by the caller, who zeroes the rest. */
    struct service *service;
    struct listeners listeners;
    _Atomic(struct tls_identity *) identity;
    size_t thread_count;

    size_t dealt[PORT_COUNT];
    size_t next_to_shed;
    struct worker **workers; /* those that decide, then the one for the admin port */
    size_t worker_count;
    size_t max_connections;
};

/* By port: "http", "grpc" and "admin". */
extern const char *const port_names[PORT_COUNT];

/* Those of one port, with commas between. */
const char *network_format_addresses(const struct network *network, struct arena *arena,
                                     enum port port);

/* Logs why it failed. Either way, call network_stop. */
bool network_start(struct network *network);

/* Accepts connections until `fd` is readable. */
void network_accept_until(struct network *network, int fd);

/* Stops listening, lets the workers finish what is in flight, and frees them. */
void network_stop(struct network *network);
