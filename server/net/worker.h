/* A thread with an event loop, which serves the connections that it is dealt. */
#pragma once

#include "net/grpc_server.h"
#include "net/http_server.h"

enum port {
    PORT_HTTP,
    PORT_GRPC,
    PORT_ADMIN,
    PORT_COUNT,
};

struct arrival {
    int fd; /* -1 only to make room */
    enum port port;
    bool must_make_room;
};

struct worker;

/* `identity` holds NULL for plain text; what it holds lasts as the policy does. NULL on failure. */
struct worker *worker_start(struct service *service, _Atomic(struct tls_identity *) *identity,
                            bool is_admin);

/* The rest is for other threads. */

void worker_deal(struct worker *worker, struct arrival arrival);

/* It finishes what is in flight, for a few seconds at most. */
void worker_begin_stop(struct worker *worker);
void worker_join(struct worker *worker);
/* After all workers are joined, since they read each other's engines. */
void worker_free(struct worker *worker);
