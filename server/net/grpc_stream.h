/* One gRPC call on its HTTP/2 stream: headers, messages, flow control and status. For
 * grpc_session.c alone. */
#pragma once

#include "net/grpc_session.h"

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#define GRPC_PREFIX_BYTES 5

/* One message, in an arena of its own. */
struct grpc_request {
    struct rpc rpc;
    struct grpc_stream *stream;
    LIST_ENTRY(grpc_request) link;
    uint64_t read_at_ns; /* 0 unless it had the right to be made */
};

struct grpc_stream {
    LIST_ENTRY(grpc_stream) link;
    struct grpc_session *session; /* NULL once the stream is closed */
    struct grpc_pool *pool;
    int32_t id;

    /* From the headers. */
    const struct method *method;
    size_t header_bytes;
    bool is_post;
    bool is_grpc;
    enum {
        ENCODING_NONE,
        ENCODING_GZIP,
        ENCODING_OTHER
    } encoding;
    bool has_bad_timeout;
    bool is_only_trusted;
    uint64_t deadline_ns; /* 0 for none */

    /* The messages that handlers have. It outlives being closed until they are finished. */
    LIST_HEAD(, grpc_request) running;
    size_t running_count;
    bool is_busy; /* on the stack, so it may not be freed */

    size_t taken_bytes;          /* of `in` */
    size_t unacknowledged_bytes; /* the client has yet to get them back in its window */
    bool is_request_over;
    bool is_stopping;
    bool is_paused; /* messages wait until handlers finish, or the client reads */
    bool is_resumable;
    LIST_ENTRY(grpc_stream) resumable_link;

    bool has_sent_headers;
    bool has_status; /* nothing is read or added after this */
    enum rpc_code code;
    size_t sent_bytes; /* of `out` */
    size_t held_bytes;

    /* These keep their memory when the stream is reused. */
    struct buffer in;
    struct buffer out;
    struct buffer token;
    struct buffer traceparent;
    struct buffer message; /* of its status; before that, a path that is no method's */
};

LIST_HEAD(grpc_stream_list, grpc_stream);

struct grpc_pool {
    struct engine *engine;
    const struct method *methods;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    struct block_cache *blocks;
    struct grpc_stream_list spares;
    size_t spare_count;
    LIST_HEAD(, grpc_session) answered;
    struct grpc_stream_list resumable;
};

struct grpc_session {
    struct grpc_pool *pool;
    nghttp2_session *h2;
    struct grpc_stream_list streams;
    struct grpc_stream *latest; /* spares most frames a look-up */
    size_t held_bytes;
    const struct grpc_input *input;
    bool has_certificate; /* as of its last input */
    bool is_peer_trusted;
    long started_count;
    size_t shed_count; /* since it last went a second without one */
    uint64_t last_shed_ns;
    void *owner;
    /* Since it was last noted: whether it has more to send, how many calls finished, and when the
     * first of them was read. */
    LIST_ENTRY(grpc_session) link;
    bool has_output;
    size_t answered_count;
    uint64_t answered_from_ns;
    bool is_stop_announced;
    bool is_stopped;
};

struct grpc_stream *grpc_stream_open(struct grpc_session *session, int32_t id);
void grpc_stream_close(struct grpc_stream *stream);
void grpc_stream_free(struct grpc_stream *stream);
/* Frees it once it is closed, and no handler has a message of it. */
void grpc_stream_recycle_if_unused(struct grpc_stream *stream);
/* Brings its session's count of held bytes up to date. */
void grpc_stream_account(struct grpc_stream *stream);
/* Tells the handlers that would otherwise never finish. */
void grpc_stream_interrupt(struct grpc_stream *stream, bool cancels);
/* Whether it may start another message. */
bool grpc_stream_has_room(const struct grpc_stream *stream);
void grpc_stream_set_resumable(struct grpc_stream *stream, bool is_resumable);

/* grpc_reply.c */

/* It has to be finished, by its handler or by a failure. */
struct rpc *grpc_stream_begin_rpc(struct grpc_stream *stream, uint64_t read_at_ns);
void grpc_stream_end(struct grpc_stream *stream, enum rpc_code code, const char *message);
/* For a stream of requests. */
void grpc_stream_end_if_drained(struct grpc_stream *stream);
void grpc_stream_refuse_as_http(struct grpc_stream *stream, const char *status);
void grpc_session_note_output(struct grpc_session *session);

/* grpc_request.c */

void grpc_stream_on_header(struct grpc_stream *stream, struct text name, struct text value);
void grpc_stream_on_headers_end(struct grpc_stream *stream);
void grpc_stream_on_data(struct grpc_stream *stream, struct text data);
void grpc_stream_on_request_end(struct grpc_stream *stream);
/* For one on the pool's list: starts the messages that had to wait. */
void grpc_stream_resume(struct grpc_stream *stream, uint64_t now_ns);
/* Ends a stream that would otherwise stay open for ever. Until `is_final`, the messages that are on
 * their way are still answered. */
void grpc_stream_on_stop(struct grpc_stream *stream, bool is_final);
