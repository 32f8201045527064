/* The sending side of a stream: replies, and the status that ends it. */
#include "net/grpc_stream.h"

#include "base/memory.h"

#define FIXED_HEADER(name, value)                                                   \
    {                                                                               \
        (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, \
            NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE            \
    }
#define REPLY_HEADERS \
    FIXED_HEADER(":status", "200"), FIXED_HEADER("content-type", "application/grpc")

/* The name has to last. */
static nghttp2_nv copied_header(const char *name, struct text value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value.data, strlen(name), value.size,
                        NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

/* As trailers or, if nothing was sent yet, as the whole response. */
static void submit_status(struct grpc_stream *stream)
{
    nghttp2_nv headers[5] = {REPLY_HEADERS, FIXED_HEADER("grpc-status", "0")};
    size_t count = 3;
    const char code[] = {(char)('0' + stream->code / 10), (char)('0' + stream->code % 10)};
    if (stream->code != RPC_OK) {
        headers[2] =
            copied_header("grpc-status", text_skip((struct text){code, 2}, stream->code < 10));
        headers[count++] = copied_header("grpc-message", buffer_text(&stream->message));
    }
    if (stream->code == RPC_UNIMPLEMENTED)
        headers[count++] = copied_header("grpc-accept-encoding", TEXT("identity,gzip"));
    if (stream->has_sent_headers)
        nghttp2_submit_trailer(stream->session->h2, stream->id, headers + 2, count - 2);
    else
        nghttp2_submit_response(stream->session->h2, stream->id, headers, count, NULL);
}

static ssize_t read_reply(nghttp2_session *h2, int32_t id, uint8_t *out, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *session)
{
    (void)h2, (void)id, (void)session;
    struct grpc_stream *stream = source->ptr;
    size_t size = MIN(room, stream->out.size - stream->sent_bytes);
    memcpy(out, stream->out.data + stream->sent_bytes, size);
    stream->sent_bytes += size;
    if (stream->is_paused)
        grpc_stream_set_resumable(stream, grpc_stream_has_room(stream));
    if (stream->sent_bytes < stream->out.size)
        return (ssize_t)size;
    stream->sent_bytes = stream->out.size = 0;
    if (!stream->has_status)
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    submit_status(stream);
    return (ssize_t)size;
}

void grpc_session_note_output(struct grpc_session *session)
{
    if (!session->has_output)
        LIST_INSERT_HEAD(&session->pool->answered, session, link);
    session->has_output = true;
}

static void send_what_is_ready(struct grpc_stream *stream)
{
    static const nghttp2_nv headers[] = {REPLY_HEADERS};
    if (stream->has_sent_headers) {
        nghttp2_session_resume_data(stream->session->h2, stream->id);
    } else if (stream->out.size) {
        stream->has_sent_headers = true;
        nghttp2_submit_response(stream->session->h2, stream->id, headers, COUNT_OF(headers),
                                &(nghttp2_data_provider){{.ptr = stream}, read_reply});
    } else {
        submit_status(stream);
    }
    grpc_stream_account(stream);
    grpc_session_note_output(stream->session);
}

void grpc_stream_end(struct grpc_stream *stream, enum rpc_code code, const char *message)
{
    stream->has_status = true;
    stream->code = code;
    stream->message.size = 0;
    if (code != RPC_OK)
        escape_percent(&stream->message, text_of(message));
    send_what_is_ready(stream);
    grpc_stream_interrupt(stream, true);
}

void grpc_stream_end_if_drained(struct grpc_stream *stream)
{
    if (stream->has_status || stream->running_count)
        return;
    if (stream->is_stopping)
        grpc_stream_end(stream, RPC_UNAVAILABLE, "the server is stopping");
    else if (stream->is_request_over && stream->in.size == stream->taken_bytes)
        grpc_stream_end(stream, RPC_OK, NULL);
}

static void add_reply(struct grpc_stream *stream, const struct rpc *rpc)
{
    /* A client that never quite catches up would otherwise make it grow for ever. */
    if (stream->sent_bytes > stream->out.size / 2) {
        buffer_drop_front(&stream->out, stream->sent_bytes);
        stream->sent_bytes = 0;
    }
    size_t start = stream->out.size;
    buffer_add_bytes(&stream->out, (char[GRPC_PREFIX_BYTES]){0}, GRPC_PREFIX_BYTES);
    message_encode_within(&stream->out, rpc->reply, rpc->most_reply_bytes);
    uint32_t size = htobe32((uint32_t)(stream->out.size - start - GRPC_PREFIX_BYTES));
    memcpy(stream->out.data + start + 1, &size, sizeof size);
}

static void send_reply(struct rpc *rpc)
{
    struct grpc_stream *stream = CONTAINER_OF(rpc, struct grpc_request, rpc)->stream;
    if (!stream->session || stream->has_status)
        return;
    add_reply(stream, rpc);
    send_what_is_ready(stream);
}

static void answer(struct grpc_stream *stream, const struct grpc_request *request)
{
    const struct rpc *rpc = &request->rpc;
    if (request->read_at_ns && stream->session->answered_count++ == 0)
        stream->session->answered_from_ns = request->read_at_ns;
    if (rpc->code == RPC_OK && rpc->reply)
        add_reply(stream, rpc);
    if (rpc->code != RPC_OK || stream->method->kind != METHOD_STREAMS_BOTH) {
        grpc_stream_end(stream, rpc->code, rpc->message);
        return;
    }
    if (stream->out.size)
        send_what_is_ready(stream);
    grpc_stream_end_if_drained(stream);
    grpc_stream_set_resumable(stream, stream->is_paused && grpc_stream_has_room(stream));
}

static void finish(struct rpc *rpc)
{
    struct grpc_request *request = CONTAINER_OF(rpc, struct grpc_request, rpc);
    struct grpc_stream *stream = request->stream;
    LIST_REMOVE(request, link);
    stream->running_count--;
    if (stream->session && !stream->has_status)
        answer(stream, request);
    rpc_unpin(rpc);
    arena_free(&rpc->arena);
    grpc_stream_recycle_if_unused(stream);
}

struct rpc *grpc_stream_begin_rpc(struct grpc_stream *stream, uint64_t read_at_ns)
{
    struct arena arena = {0};
    struct grpc_request *request = arena_alloc(&arena, sizeof *request);
    *request = (struct grpc_request){
        {arena,
         stream->pool->engine,
         stream->method,
         {.deadline_ns = stream->deadline_ns},
         .is_only_trusted = stream->is_only_trusted,
         .finish = finish,
         .send = send_reply},
        stream,
        .read_at_ns = read_at_ns,
    };
    LIST_INSERT_HEAD(&stream->running, request, link);
    stream->running_count++;
    rpc_pin(&request->rpc);
    if (stream->traceparent.size)
        rpc_note_trace(&request->rpc, buffer_text(&stream->traceparent));
    return &request->rpc;
}

void grpc_stream_refuse_as_http(struct grpc_stream *stream, const char *status)
{
    nghttp2_nv header = copied_header(":status", text_of(status));
    stream->has_status = true;
    nghttp2_submit_response(stream->session->h2, stream->id, &header, 1, NULL);
}
