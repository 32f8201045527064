#include "net/grpc_stream.h"

#include "base/bounds.h"
#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

#define PREFIX_BYTES 5
#define HEADER_OVERHEAD_BYTES 32
#define MAX_SPARE_STREAMS 1024
#define MAX_SPARE_BUFFER_BYTES (32 * KIB)
/* With what nghttp2 keeps for a stream. */
#define STREAM_COST_BYTES (sizeof(struct grpc_stream) + 512)

#define REQUEST_COST_BYTES (4 * KIB)
/* A stream takes no further message while it has this much that its client has not read. */
#define MAX_UNREAD_BYTES (256 * KIB)
#define ACKNOWLEDGED_AT_ONCE_BYTES (64 * KIB)

#define FIXED_HEADER(name, value)                                                   \
    {                                                                               \
        (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, \
            NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE            \
    }
#define REPLY_HEADERS \
    FIXED_HEADER(":status", "200"), FIXED_HEADER("content-type", "application/grpc")

/* One message, in an arena of its own. */
struct grpc_request {
    struct rpc rpc;
    struct grpc_stream *stream;
    LIST_ENTRY(grpc_request) link;
    uint64_t read_at_ns; /* 0 unless it had the right to be made */
};

static size_t buffered_bytes(const struct grpc_stream *stream)
{
    return stream->in.capacity + stream->out.capacity + stream->token.capacity +
           stream->traceparent.capacity + stream->message.capacity;
}

static void account(struct grpc_stream *stream)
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

static void recycle_if_unused(struct grpc_stream *stream)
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

static void interrupt_running(struct grpc_stream *stream, bool cancels)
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

static void set_resumable(struct grpc_stream *stream, bool is_resumable)
{
    if (is_resumable && !stream->is_resumable)
        LIST_INSERT_HEAD(&stream->pool->resumable, stream, resumable_link);
    else if (!is_resumable && stream->is_resumable)
        LIST_REMOVE(stream, resumable_link);
    stream->is_resumable = is_resumable;
}

static bool has_room(const struct grpc_stream *stream)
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
    set_resumable(stream, false);
    interrupt_running(stream, true);
    recycle_if_unused(stream);
}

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
        set_resumable(stream, has_room(stream));
    if (stream->sent_bytes < stream->out.size)
        return (ssize_t)size;
    stream->sent_bytes = stream->out.size = 0;
    if (!stream->has_status)
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    submit_status(stream);
    return (ssize_t)size;
}

static void note_output(struct grpc_session *session)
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
    account(stream);
    note_output(stream->session);
}

static void end_stream(struct grpc_stream *stream, enum rpc_code code, const char *message)
{
    stream->has_status = true;
    stream->code = code;
    stream->message.size = 0;
    if (code != RPC_OK)
        escape_percent(&stream->message, text_of(message));
    send_what_is_ready(stream);
    interrupt_running(stream, true);
}

/* For a stream of requests. */
static void end_if_drained(struct grpc_stream *stream)
{
    if (stream->has_status || stream->running_count)
        return;
    if (stream->is_stopping)
        end_stream(stream, RPC_UNAVAILABLE, "the server is stopping");
    else if (stream->is_request_over && stream->in.size == stream->taken_bytes)
        end_stream(stream, RPC_OK, NULL);
}

static void add_reply(struct grpc_stream *stream, const struct rpc *rpc)
{
    /* A client that never quite catches up would otherwise make it grow for ever. */
    if (stream->sent_bytes > stream->out.size / 2) {
        buffer_drop_front(&stream->out, stream->sent_bytes);
        stream->sent_bytes = 0;
    }
    size_t start = stream->out.size;
    buffer_add_bytes(&stream->out, (char[PREFIX_BYTES]){0}, PREFIX_BYTES);
    message_encode_within(&stream->out, rpc->reply, rpc->most_reply_bytes);
    uint32_t size = htobe32((uint32_t)(stream->out.size - start - PREFIX_BYTES));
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
        end_stream(stream, rpc->code, rpc->message);
        return;
    }
    if (stream->out.size)
        send_what_is_ready(stream);
    end_if_drained(stream);
    set_resumable(stream, stream->is_paused && has_room(stream));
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
    recycle_if_unused(stream);
}

/* It has to be finished, by its handler or by a failure. */
static struct rpc *begin_request(struct grpc_stream *stream, uint64_t read_at_ns)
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

static bool parse_timeout(struct text value, uint64_t *timeout_ns)
{
    static const char units[] = "numSMH";
    static const uint64_t unit_ns[] = {1, 1000, 1000000, 1000000000, 60000000000, 3600000000000};
    uint64_t count;
    if (value.size < 2 || value.size > 9 ||
        !text_to_number((struct text){value.data, value.size - 1}, &count))
        return false;
    const char *unit = memchr(units, value.data[value.size - 1], COUNT_OF(unit_ns));
    if (unit && __builtin_mul_overflow(count, unit_ns[unit - units], timeout_ns))
        *timeout_ns = UINT64_MAX;
    return unit;
}

void grpc_stream_on_header(struct grpc_stream *stream, struct text name, struct text value)
{
    /* nghttp2 announces a limit on these, but does not enforce it. */
    stream->header_bytes += name.size + value.size + HEADER_OVERHEAD_BYTES;
    if (stream->header_bytes > MAX_HEADER_BYTES)
        return;
    uint64_t timeout_ns;
    if (text_is(name, ":path")) {
        stream->method = method_find(stream->pool->methods, value);
        if (!stream->method)
            buffer_add(&stream->message, value);
    } else if (text_is(name, ":method")) {
        stream->is_post = text_is(value, "POST");
    } else if (text_is(name, "content-type")) {
        stream->is_grpc = text_is(value, "application/grpc") ||
                          text_is(value, "application/grpc+proto") ||
                          text_take_prefix(&value, "application/grpc;");
    } else if (text_is(name, "authorization")) {
        stream->token.size = 0;
        buffer_add(&stream->token, bearer_token(value));
    } else if (text_is(name, "traceparent") && stream->pool->engine->service->tracer.is_on) {
        buffer_add(&stream->traceparent, value);
    } else if (text_is(name, "grpc-encoding")) {
        stream->encoding = text_is(value, "identity") ? ENCODING_NONE
                           : text_is(value, "gzip")   ? ENCODING_GZIP
                                                      : ENCODING_OTHER;
    } else if (text_is(name, "grpc-timeout")) {
        stream->has_bad_timeout = !parse_timeout(value, &timeout_ns);
        if (!stream->has_bad_timeout)
            stream->deadline_ns = stream->session->input->now_ns + MIN(timeout_ns, UINT64_MAX / 2);
    }
}

static void refuse_as_http(struct grpc_stream *stream, const char *status)
{
    nghttp2_nv header = copied_header(":status", text_of(status));
    stream->has_status = true;
    nghttp2_submit_response(stream->session->h2, stream->id, &header, 1, NULL);
}

static const char *check_access(struct grpc_stream *stream)
{
    return engine_check_access(
        stream->pool->engine, stream->method ? stream->method->access : ACCESS_GATEWAY,
        (struct credentials){buffer_text(&stream->token), stream->session->has_certificate,
                             stream->session->is_peer_trusted},
        &stream->is_only_trusted);
}

void grpc_stream_on_headers_end(struct grpc_stream *stream)
{
    const struct method *method = stream->method;
    const char *denial;
    if (stream->header_bytes > MAX_HEADER_BYTES) {
        rpc_fail(begin_request(stream, 0), RPC_RESOURCE_EXHAUSTED,
                 "the request's headers are larger than %lu KiB", MAX_HEADER_BYTES / KIB);
    } else if (!stream->is_grpc || !stream->is_post) {
        refuse_as_http(stream, stream->is_grpc ? "405" : "415");
    } else if ((denial = check_access(stream))) {
        end_stream(stream, RPC_UNAUTHENTICATED, denial);
    } else if (!method) {
        struct rpc *rpc = begin_request(stream, 0);
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "unknown method %s",
                 quoted(&rpc->arena, buffer_text(&stream->message)));
    } else if (stream->has_bad_timeout) {
        end_stream(stream, RPC_INTERNAL, "malformed grpc-timeout");
    } else if (method->access != ACCESS_OPEN && engine_is_overloaded(stream->pool->engine)) {
        stream->session->shed_count++;
        stream->session->last_shed_ns = stream->session->input->now_ns;
    }
    account(stream);
}

static struct text untaken(const struct grpc_stream *stream)
{
    return text_skip(buffer_text(&stream->in), stream->taken_bytes);
}

/* The size of the next message with its prefix, as far as it is known. */
static size_t next_frame_bytes(const struct grpc_stream *stream)
{
    uint32_t size = 0;
    if (untaken(stream).size >= PREFIX_BYTES)
        memcpy(&size, untaken(stream).data + 1, sizeof size);
    return PREFIX_BYTES + (size_t)be32toh(size);
}

static void start_next_message(struct grpc_stream *stream, uint64_t now_ns)
{
    const struct method *method = stream->method;
    struct text frame = {untaken(stream).data, next_frame_bytes(stream)};
    assert(frame.size <= untaken(stream).size);
    stream->taken_bytes += frame.size;
    stream->session->started_count += method->access != ACCESS_OPEN;

    struct rpc *rpc = begin_request(stream, method->access == ACCESS_OPEN ? 0 : now_ns);
    struct text message = text_skip(frame, PREFIX_BYTES);
    const char *problem;
    char compression = frame.data[0];
    /* A stream may outlive its token. */
    if (method->kind == METHOD_STREAMS_BOTH && (problem = check_access(stream)))
        rpc_fail(rpc, RPC_UNAUTHENTICATED, "%s", problem);
    else if (compression == 1 && stream->encoding == ENCODING_OTHER)
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "the only supported compression is gzip");
    else if (compression && (compression != 1 || stream->encoding == ENCODING_NONE))
        rpc_fail(rpc, RPC_INTERNAL,
                 "the message is marked as compressed, but no grpc-encoding says how");
    else if (compression && !rpc_gunzip(rpc, &message, RPC_INTERNAL))
        return;
    else if (stream->deadline_ns && stream->deadline_ns <= now_ns)
        rpc_fail_late(rpc);
    else if ((rpc->request = message_decode(&rpc->arena, method->request, message, &problem)))
        method->handle(rpc);
    else
        rpc_fail_unreadable(rpc, RPC_INTERNAL, problem);
}

static bool is_reading(const struct grpc_stream *stream)
{
    return !stream->has_status && !stream->is_stopping &&
           (stream->method->kind == METHOD_STREAMS_BOTH || !stream->running_count);
}

/* Whether the next message may start. It fails the stream if that never can. */
static bool has_whole_message(struct grpc_stream *stream)
{
    size_t size = untaken(stream).size, frame_bytes = next_frame_bytes(stream);
    bool takes_one = stream->method->kind != METHOD_STREAMS_BOTH;
    if (frame_bytes > PREFIX_BYTES + method_max_bytes(stream->method))
        rpc_fail_oversized(begin_request(stream, 0));
    else if (takes_one && size > frame_bytes)
        end_stream(stream, RPC_UNIMPLEMENTED, "this method takes one message, and got more");
    else if (size >= frame_bytes)
        return !takes_one || stream->is_request_over;
    else if (stream->is_request_over && size)
        end_stream(stream, RPC_INTERNAL, "the request ends in the middle of a message");
    else if (stream->is_request_over && takes_one)
        end_stream(stream, RPC_UNIMPLEMENTED, "this method takes one message, and got none");
    return false;
}

void grpc_stream_resume(struct grpc_stream *stream, uint64_t now_ns)
{
    set_resumable(stream, false);
    stream->is_paused = false;
    while (is_reading(stream) && has_whole_message(stream) &&
           !(stream->is_paused = !has_room(stream)))
        start_next_message(stream, now_ns);
    if (stream->has_status || stream->is_paused)
        return;
    if (stream->unacknowledged_bytes >= ACKNOWLEDGED_AT_ONCE_BYTES) {
        nghttp2_session_consume_stream(stream->session->h2, stream->id,
                                       stream->unacknowledged_bytes);
        stream->unacknowledged_bytes = 0;
        note_output(stream->session);
    }
    if (stream->method->kind == METHOD_STREAMS_BOTH)
        end_if_drained(stream);
}

void grpc_stream_on_data(struct grpc_stream *stream, struct text data)
{
    if (!is_reading(stream))
        return;
    if (stream->taken_bytes > stream->in.size / 2) {
        buffer_drop_front(&stream->in, stream->taken_bytes);
        stream->taken_bytes = 0;
    }
    buffer_add(&stream->in, data);
    stream->unacknowledged_bytes += data.size;
    account(stream);
    grpc_stream_resume(stream, stream->session->input->now_ns);
}

void grpc_stream_on_request_end(struct grpc_stream *stream)
{
    stream->is_request_over = true;
    if (is_reading(stream))
        grpc_stream_resume(stream, stream->session->input->now_ns);
}

void grpc_stream_on_stop(struct grpc_stream *stream, bool is_final)
{
    interrupt_running(stream, false);
    if (stream->has_status || !stream->method || stream->method->kind != METHOD_STREAMS_BOTH ||
        !is_final)
        return;
    stream->is_stopping = true;
    end_if_drained(stream);
}
