/* The receiving side of a stream: its headers, and messages as there is room for them. */
#include "net/grpc_stream.h"

#include "base/bounds.h"
#include "base/memory.h"

#include <assert.h>

#define HEADER_OVERHEAD_BYTES 32
#define ACKNOWLEDGED_AT_ONCE_BYTES (64 * KIB)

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
        rpc_fail(grpc_stream_begin_rpc(stream, 0), RPC_RESOURCE_EXHAUSTED,
                 "the request's headers are larger than %lu KiB", MAX_HEADER_BYTES / KIB);
    } else if (!stream->is_grpc || !stream->is_post) {
        grpc_stream_refuse_as_http(stream, stream->is_grpc ? "405" : "415");
    } else if ((denial = check_access(stream))) {
        grpc_stream_end(stream, RPC_UNAUTHENTICATED, denial);
    } else if (!method) {
        struct rpc *rpc = grpc_stream_begin_rpc(stream, 0);
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "unknown method %s",
                 quoted(&rpc->arena, buffer_text(&stream->message)));
    } else if (stream->has_bad_timeout) {
        grpc_stream_end(stream, RPC_INTERNAL, "malformed grpc-timeout");
    } else if (method->access != ACCESS_OPEN && engine_is_overloaded(stream->pool->engine)) {
        stream->session->shed_count++;
        stream->session->last_shed_ns = stream->session->input->now_ns;
    }
    grpc_stream_account(stream);
}

static struct text untaken(const struct grpc_stream *stream)
{
    return text_skip(buffer_text(&stream->in), stream->taken_bytes);
}

/* The size of the next message with its prefix, as far as it is known. */
static size_t next_frame_bytes(const struct grpc_stream *stream)
{
    uint32_t size = 0;
    if (untaken(stream).size >= GRPC_PREFIX_BYTES)
        memcpy(&size, untaken(stream).data + 1, sizeof size);
    return GRPC_PREFIX_BYTES + (size_t)be32toh(size);
}

static void start_next_message(struct grpc_stream *stream, uint64_t now_ns)
{
    const struct method *method = stream->method;
    struct text frame = {untaken(stream).data, next_frame_bytes(stream)};
    assert(frame.size <= untaken(stream).size);
    stream->taken_bytes += frame.size;
    stream->session->started_count += method->access != ACCESS_OPEN;

    struct rpc *rpc = grpc_stream_begin_rpc(stream, method->access == ACCESS_OPEN ? 0 : now_ns);
    struct text message = text_skip(frame, GRPC_PREFIX_BYTES);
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
    if (frame_bytes > GRPC_PREFIX_BYTES + method_max_bytes(stream->method))
        rpc_fail_oversized(grpc_stream_begin_rpc(stream, 0));
    else if (takes_one && size > frame_bytes)
        grpc_stream_end(stream, RPC_UNIMPLEMENTED, "this method takes one message, and got more");
    else if (size >= frame_bytes)
        return !takes_one || stream->is_request_over;
    else if (stream->is_request_over && size)
        grpc_stream_end(stream, RPC_INTERNAL, "the request ends in the middle of a message");
    else if (stream->is_request_over && takes_one)
        grpc_stream_end(stream, RPC_UNIMPLEMENTED, "this method takes one message, and got none");
    return false;
}

void grpc_stream_resume(struct grpc_stream *stream, uint64_t now_ns)
{
    grpc_stream_set_resumable(stream, false);
    stream->is_paused = false;
    while (is_reading(stream) && has_whole_message(stream) &&
           !(stream->is_paused = !grpc_stream_has_room(stream)))
        start_next_message(stream, now_ns);
    if (stream->has_status || stream->is_paused)
        return;
    if (stream->unacknowledged_bytes >= ACKNOWLEDGED_AT_ONCE_BYTES) {
        nghttp2_session_consume_stream(stream->session->h2, stream->id,
                                       stream->unacknowledged_bytes);
        stream->unacknowledged_bytes = 0;
        grpc_session_note_output(stream->session);
    }
    if (stream->method->kind == METHOD_STREAMS_BOTH)
        grpc_stream_end_if_drained(stream);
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
    grpc_stream_account(stream);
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
    grpc_stream_interrupt(stream, false);
    if (stream->has_status || !stream->method || stream->method->kind != METHOD_STREAMS_BOTH ||
        !is_final)
        return;
    stream->is_stopping = true;
    grpc_stream_end_if_drained(stream);
}
