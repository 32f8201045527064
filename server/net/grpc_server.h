/* One worker's gRPC connections: sockets and TLS. */
#pragma once

#include "net/peers.h"
#include "wire/tls.h"

#include <uv.h>

struct grpc_server;

struct grpc_server *grpc_server_create(uv_loop_t *loop, struct peers *peers);
/* Once it has no connections, and the loop has ended. */
void grpc_server_free(struct grpc_server *server);

/* Takes over the socket. `identity` is NULL for plain text. */
void grpc_server_adopt(struct grpc_server *server, int fd, struct tls_identity *identity);

/* Call after flushing the engine, at least once in each turn of the loop. True if that made room
 * for more calls, and both are to be done again. */
bool grpc_server_send_replies(struct grpc_server *server);

enum grpc_stop_step {
    GRPC_ANNOUNCE_STOP,
    GRPC_TAKE_NO_MORE,
    GRPC_CLOSE,
};

void grpc_server_stop(struct grpc_server *server, enum grpc_stop_step step);
bool grpc_server_is_idle(const struct grpc_server *server);
