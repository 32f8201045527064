/* The listeners, and the workers that their connections are dealt to. */
#pragma once

#include "net/endpoint.h"
#include "net/worker.h"

struct network {
    /* Given by the caller, who zeroes the rest. */
    struct service *service;
    struct endpoint *endpoints; /* by port */
    _Atomic(struct tls_identity *) identity;
    size_t thread_count;

    int listeners[PORT_COUNT];
    size_t dealt[PORT_COUNT];
    size_t next_to_shed;
    struct worker **workers; /* those that decide, then the one for the admin port */
    size_t worker_count;
    size_t max_connections;
};

/* By port: "http", "grpc" and "admin". */
extern const char *const port_names[PORT_COUNT];

/* Logs why it failed. Either way, call network_stop. */
bool network_start(struct network *network);

/* Accepts connections until `fd` is readable. */
void network_accept_until(struct network *network, int fd);

/* Stops listening, lets the workers finish what is in flight, and frees them. */
void network_stop(struct network *network);
