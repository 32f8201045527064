#include "net/grpc_stream.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "net/block_cache.h"

#include <stdlib.h>
#include <uv.h>

#define STREAM_WINDOW_BYTES MIB
#define CONNECTION_WINDOW_BYTES (16 * MIB)
/* nghttp2 allows 33 resets a second by default, and a gateway whose calls time out sends far more.
 * A cancelled call costs no more here than an answered one, so there is nothing to guard. */
#define RESETS_PER_SECOND 100000000
#define EXPLAINED_REFUSALS 64
#define CALM_NS (1000ULL * NS_PER_MS)

static struct grpc_stream *find_stream(struct grpc_session *session, int32_t id)
{
    if (session->latest && session->latest->id == id)
        return session->latest;
    return nghttp2_session_get_stream_user_data(session->h2, id);
}

static bool opens_stream(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

/* Reading a call and saying why it is refused costs a third of deciding it, so under a lasting
 * overload no time would be left for decisions. A reset costs half of that, and every gRPC client
 * takes it for UNAVAILABLE. */
static bool sheds_unread(struct grpc_session *session)
{
    if (session->input->now_ns - session->last_shed_ns > CALM_NS)
        session->shed_count = 0;
    if (session->shed_count < EXPLAINED_REFUSALS || !engine_sheds(session->pool->engine, 1))
        return false;
    session->last_shed_ns = session->input->now_ns;
    return true;
}

static int on_begin_headers(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct grpc_session *session = context;
    if (!opens_stream(frame))
        return 0;
    if (sheds_unread(session)) {
        nghttp2_submit_rst_stream(h2, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                                  NGHTTP2_REFUSED_STREAM);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    session->latest = grpc_stream_open(session, frame->hd.stream_id);
    nghttp2_session_set_stream_user_data(h2, frame->hd.stream_id, session->latest);
    return 0;
}

static int on_header(nghttp2_session *h2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    (void)h2, (void)flags;
    struct grpc_stream *stream = find_stream(context, frame->hd.stream_id);
    if (stream && opens_stream(frame))
        grpc_stream_on_header(stream, (struct text){(const char *)name, name_size},
                              (struct text){(const char *)value, value_size});
    return 0;
}

static int on_data(nghttp2_session *h2, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *context)
{
    (void)flags;
    /* Only a stream's window holds its client back, so that no stream holds up another. */
    nghttp2_session_consume_connection(h2, size);
    struct grpc_stream *stream = find_stream(context, id);
    if (stream)
        grpc_stream_on_data(stream, (struct text){(const char *)data, size});
    return 0;
}

static int on_frame_received(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    (void)h2;
    struct grpc_session *session = context;
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        session->is_stop_announced)
        grpc_session_stop(session);
    struct grpc_stream *stream =
        frame->hd.stream_id ? find_stream(session, frame->hd.stream_id) : NULL;
    if (stream && opens_stream(frame))
        grpc_stream_on_headers_end(stream);
    if (stream && ends_stream(frame))
        grpc_stream_on_request_end(stream);
    return 0;
}

static int on_frame_sent(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    (void)context;
    /* An early answer tells the client to stop sending. */
    if (ends_stream(frame) && nghttp2_session_get_stream_remote_close(h2, frame->hd.stream_id) == 0)
        nghttp2_submit_rst_stream(h2, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_close(nghttp2_session *h2, int32_t id, uint32_t error, void *context)
{
    (void)h2, (void)error;
    struct grpc_stream *stream = find_stream(context, id);
    if (stream)
        grpc_stream_close(stream);
    return 0;
}

struct grpc_pool *grpc_pool_create(struct engine *engine, const struct method *methods)
{
    struct grpc_pool *pool = must(calloc(1, sizeof *pool));
    pool->engine = engine;
    pool->methods = methods;
    pool->blocks = block_cache_create();
    nghttp2_session_callbacks_new(&pool->callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must(pool->callbacks),
                                                            on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(pool->callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(pool->callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(pool->callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(pool->callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(pool->callbacks, on_stream_close);
    nghttp2_option_new(&pool->options);
    nghttp2_option_set_no_closed_streams(must(pool->options), 1);
    nghttp2_option_set_no_auto_window_update(pool->options, 1);
    nghttp2_option_set_stream_reset_rate_limit(pool->options, RESETS_PER_SECOND, RESETS_PER_SECOND);
    return pool;
}

void grpc_pool_free(struct grpc_pool *pool)
{
    for (struct grpc_stream *stream = LIST_FIRST(&pool->spares), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        grpc_stream_free(stream);
    }
    nghttp2_session_callbacks_del(pool->callbacks);
    nghttp2_option_del(pool->options);
    block_cache_free(pool->blocks);
    free(pool);
}

bool grpc_pool_resume(struct grpc_pool *pool)
{
    bool has_any = !LIST_EMPTY(&pool->resumable);
    while (!LIST_EMPTY(&pool->resumable))
        grpc_stream_resume(LIST_FIRST(&pool->resumable), uv_hrtime());
    return has_any;
}

void *grpc_pool_next_answered(struct grpc_pool *pool)
{
    return LIST_EMPTY(&pool->answered) ? NULL : LIST_FIRST(&pool->answered)->owner;
}

void grpc_session_note_answers(struct grpc_session *session, uint64_t now_ns)
{
    if (!session->has_output)
        return;
    tally_latency(&session->pool->engine->tally, PROTOCOL_GRPC, now_ns - session->answered_from_ns,
                  session->answered_count);
    session->answered_count = 0;
    session->has_output = false;
    LIST_REMOVE(session, link);
}

struct grpc_session *grpc_session_create(struct grpc_pool *pool, void *owner)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MAX_HEADER_BYTES},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    struct grpc_session *session = must(calloc(1, sizeof *session));
    session->pool = pool;
    session->owner = owner;
    nghttp2_mem allocator = block_cache_allocator(pool->blocks);
    nghttp2_session_server_new3(&session->h2, pool->callbacks, session, pool->options, &allocator);
    nghttp2_submit_settings(must(session->h2), NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(session->h2, NGHTTP2_FLAG_NONE, 0,
                                          CONNECTION_WINDOW_BYTES);
    return session;
}

void grpc_session_free(struct grpc_session *session)
{
    for (struct grpc_stream *stream = LIST_FIRST(&session->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        grpc_stream_close(stream);
    }
    grpc_session_note_answers(session, uv_hrtime());
    nghttp2_session_del(session->h2);
    free(session);
}

long grpc_session_receive(struct grpc_session *session, const struct grpc_input *input)
{
    session->input = input;
    session->has_certificate = input->has_certificate;
    session->is_peer_trusted = input->is_peer_trusted;
    session->started_count = 0;
    ssize_t result = nghttp2_session_mem_recv(session->h2, (const uint8_t *)input->bytes.data,
                                              input->bytes.size);
    session->input = NULL;
    if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        log_warning("a client spoke something other than gRPC on the gRPC port; check its port, "
                    "and whether it should use TLS");
    return result < 0 ? -1 : session->started_count;
}

bool grpc_session_send(struct grpc_session *session, struct buffer *out, size_t enough)
{
    while (out->size < enough) {
        const uint8_t *bytes;
        ssize_t size = nghttp2_session_mem_send(session->h2, &bytes);
        if (size <= 0)
            return size == 0;
        buffer_add_bytes(out, bytes, (size_t)size);
    }
    return true;
}

bool grpc_session_is_over(struct grpc_session *session)
{
    return !nghttp2_session_want_read(session->h2) && !nghttp2_session_want_write(session->h2);
}

size_t grpc_session_held_bytes(const struct grpc_session *session)
{
    return session->held_bytes;
}

void grpc_session_announce_stop(struct grpc_session *session)
{
    session->is_stop_announced = true;
    nghttp2_submit_shutdown_notice(session->h2);
    nghttp2_submit_ping(session->h2, NGHTTP2_FLAG_NONE, NULL);
    for (struct grpc_stream *stream = LIST_FIRST(&session->streams); stream;
         stream = LIST_NEXT(stream, link))
        grpc_stream_on_stop(stream, false);
}

void grpc_session_stop(struct grpc_session *session)
{
    if (!session->is_stopped)
        nghttp2_submit_goaway(session->h2, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(session->h2),
                              NGHTTP2_NO_ERROR, NULL, 0);
    session->is_stopped = true;
    for (struct grpc_stream *stream = LIST_FIRST(&session->streams); stream;
         stream = LIST_NEXT(stream, link))
        grpc_stream_on_stop(stream, true);
}
