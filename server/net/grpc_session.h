/* gRPC on one HTTP/2 connection: bytes in, calls, bytes out. No socket. */
#pragma once

#include "rpc/rpc.h"

struct grpc_session;

/* What the sessions of one thread share. */
struct grpc_pool *grpc_pool_create(struct engine *engine, const struct method *methods);
void grpc_pool_free(struct grpc_pool *pool);

/* Starts the messages that had to wait, and now have room. If there were any, flush the engine
 * next. */
bool grpc_pool_resume(struct grpc_pool *pool);
/* The `owner` of a session with answers that have not been noted, or NULL. */
void *grpc_pool_next_answered(struct grpc_pool *pool);

struct grpc_session *grpc_session_create(struct grpc_pool *pool, void *owner);
void grpc_session_free(struct grpc_session *session);

struct grpc_input {
    struct text bytes;
    uint64_t now_ns;
    bool has_certificate;
    bool is_peer_trusted;
};

/* Starts the calls that are complete, and returns how many of them had the right to be made, or -1
 * if the connection has to end. Flush the engine next. */
long grpc_session_receive(struct grpc_session *session, const struct grpc_input *input);

/* Counts the calls that have finished, and takes it off the pool's list of those that have some. */
void grpc_session_note_answers(struct grpc_session *session, uint64_t now_ns);

/* Adds what is to be sent, until `out` has `enough` bytes. False if the connection has to end. */
bool grpc_session_send(struct grpc_session *session, struct buffer *out, size_t enough);

/* It will neither read nor write again. */
bool grpc_session_is_over(struct grpc_session *session);
size_t grpc_session_held_bytes(const struct grpc_session *session);

/* A graceful stop has two steps, so that no call is lost between them: a notice and, a round trip
 * later, the last stream that will be answered. The second follows by itself if the client answers
 * a ping. */
void grpc_session_announce_stop(struct grpc_session *session);
void grpc_session_stop(struct grpc_session *session);
