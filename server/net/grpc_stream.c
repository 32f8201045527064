#include "net/grpc_stream.h"

#include "base/bounds.h"
#include "base/memory.h"

#include <stdlib.h>

#define MAX_SPARE_STREAMS 1024
#define MAX_SPARE_BUFFER_BYTES (32 * KIB)
/* With what nghttp2 keeps for a stream. */
#define STREAM_COST_BYTES (sizeof(struct grpc_stream) + 512)

#define REQUEST_COST_BYTES (4 * KIB)
/* A stream takes no further message while it has this much that its client has not read. */
#define MAX_UNREAD_BYTES (256 * KIB)

static size_t buffered_bytes(const struct grpc_stream *stream)
{
    return stream->in.capacity + stream->out.capacity + stream->token.capacity +
           stream->traceparent.capacity + stream->message.capacity;
}

void grpc_stream_account(struct grpc_stream *stream)
{
    size_t held_bytes =
        STREAM_COST_BYTES + buffered_bytes(stream) + stream->running_count * REQUEST_COST_BYTES;
    stream->session->held_bytes += held_bytes - stream->held_bytes;
    stream->held_bytes = held_bytes;
}

struct grpc_stream *grpc_stream_open(struct grpc_session *session, int32_t id)
{
    struct grpc_pool *pool = session->pool;
    struct grpc_stream *stream = LIST_FIRST(&pool->spares);
    if (stream) {
        LIST_REMOVE(stream, link);
        pool->spare_count--;
    } else {
        stream = must(calloc(1, sizeof *stream));
    }
    memset(stream, 0, offsetof(struct grpc_stream, in));
    stream->in.size = stream->out.size = stream->token.size = stream->traceparent.size =
        stream->message.size = 0;
    stream->session = session;
    stream->pool = pool;
    stream->id = id;
    LIST_INSERT_HEAD(&session->streams, stream, link);
    return stream;
}

void grpc_stream_free(struct grpc_stream *stream)
{
    buffer_free(&stream->in);
    buffer_free(&stream->out);
    buffer_free(&stream->token);
    buffer_free(&stream->traceparent);
    buffer_free(&stream->message);
    free(stream);
}

void grpc_stream_recycle_if_unused(struct grpc_stream *stream)
{
    struct grpc_pool *pool = stream->pool;
    if (stream->session || stream->running_count || stream->is_busy)
        return;
    if (pool->spare_count == MAX_SPARE_STREAMS || buffered_bytes(stream) > MAX_SPARE_BUFFER_BYTES) {
        grpc_stream_free(stream);
        return;
    }
    LIST_INSERT_HEAD(&pool->spares, stream, link);
    pool->spare_count++;
}

void grpc_stream_interrupt(struct grpc_stream *stream, bool cancels)
{
    bool was_busy = stream->is_busy;
    stream->is_busy = true;
    for (struct grpc_request *request = LIST_FIRST(&stream->running), *next; request;
         request = next) {
        next = LIST_NEXT(request, link);
        void (*interrupt)(struct rpc *) = request->rpc.interrupt;
        request->rpc.patience.is_cancelled |= cancels;
        request->rpc.interrupt = NULL;
        if (interrupt)
            interrupt(&request->rpc);
    }
    stream->is_busy = was_busy;
}

void grpc_stream_set_resumable(struct grpc_stream *stream, bool is_resumable)
{
    if (is_resumable && !stream->is_resumable)
        LIST_INSERT_HEAD(&stream->pool->resumable, stream, resumable_link);
    else if (!is_resumable && stream->is_resumable)
        LIST_REMOVE(stream, resumable_link);
    stream->is_resumable = is_resumable;
}

bool grpc_stream_has_room(const struct grpc_stream *stream)
{
    return stream->running_count < MAX_RUNNING_MESSAGES &&
           stream->out.size - stream->sent_bytes < MAX_UNREAD_BYTES;
}

void grpc_stream_close(struct grpc_stream *stream)
{
    struct grpc_session *session = stream->session;
    if (session->latest == stream)
        session->latest = NULL;
    session->held_bytes -= stream->held_bytes;
    LIST_REMOVE(stream, link);
    stream->session = NULL;
    grpc_stream_set_resumable(stream, false);
    grpc_stream_interrupt(stream, true);
    grpc_stream_recycle_if_unused(stream);
}
