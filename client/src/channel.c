#include "stream.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define WINDOW_BYTES (16 << 20)
#define CONTENT_TYPE "application/grpc"
#define TLS_RECORD_BYTES 16384
#define MAX_SENT_REQUESTS 4096
#define MAX_UNSENT_BYTES (1UL << 20)
/* A proxy picks a server for each stream, and may cut one that lasts long. */
#define STREAM_LIFETIME_MS 2000

/* Percent-decoded. Control characters stay encoded, since it goes into the caller's log. */
static void set_reason(struct stream *stream, const char *message)
{
    size_t size = 0;
    for (; *message && size + 1 < sizeof stream->reason; message++) {
        bool is_escape = *message == '%' && isxdigit((unsigned char)message[1]) &&
                         isxdigit((unsigned char)message[2]);
        long byte = is_escape ? strtol((char[]){message[1], message[2], 0}, NULL, 16) : 0;
        bool is_decoded = byte >= ' ' && byte != 0x7F;
        stream->reason[size++] = (char)(is_decoded ? byte : *message);
        message += is_decoded ? 2 : 0;
    }
    stream->reason[size] = '\0';
}

/* For an answer without a grpc-status, such as a proxy's own, as gRPC's spec maps it. The codes
 * that this library does not tell apart are all UNKNOWN. */
static void map_http_status(struct stream *stream)
{
    int status = stream->http_status;
    stream->grpc_status = status == 401   ? GRPC_UNAUTHENTICATED
                          : status == 403 ? GRPC_PERMISSION_DENIED
                          : status == 429 || (status >= 502 && status <= 504) ? GRPC_UNAVAILABLE
                                                                              : GRPC_UNKNOWN;
    snprintf(stream->reason, sizeof stream->reason, "the answer was HTTP %d, not gRPC", status);
}

/* nghttp2 ends names and values in NUL. */
static int on_header(nghttp2_session *h2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *channel)
{
    (void)name_size, (void)value_size, (void)flags, (void)channel;
    struct stream *stream = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    if (stream && strcmp((const char *)name, "grpc-status") == 0)
        stream->grpc_status = (int)strtol((const char *)value, NULL, 10);
    else if (stream && strcmp((const char *)name, "grpc-message") == 0)
        set_reason(stream, (const char *)value);
    else if (stream && strcmp((const char *)name, ":status") == 0)
        stream->http_status = (int)strtol((const char *)value, NULL, 10);
    else if (stream && strcmp((const char *)name, "content-type") == 0)
        stream->is_grpc = strncmp((const char *)value, CONTENT_TYPE, strlen(CONTENT_TYPE)) == 0;
    return 0;
}

static int on_data(nghttp2_session *h2, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *channel)
{
    (void)flags, (void)channel;
    struct stream *stream = nghttp2_session_get_stream_user_data(h2, id);
    if (!stream || ration_stream_take(stream, data, size))
        return 0;
    stream->grpc_status = 0;
    nghttp2_session_set_stream_user_data(h2, id, NULL);
    nghttp2_submit_rst_stream(h2, NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
    ration_stream_end(stream);
    return 0;
}

/* It is over once the server has said all, even if that keeps our side open. */
static void end_stream(nghttp2_session *h2, int32_t id, bool is_reset)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(h2, id);
    if (!stream)
        return;
    bool is_answered = stream->http_status > 200 || (stream->http_status && !is_reset);
    if (stream->grpc_status == GRPC_NO_STATUS && is_answered)
        map_http_status(stream);
    nghttp2_session_set_stream_user_data(h2, id, NULL);
    ration_stream_end(stream);
}

static int on_frame(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct channel *channel = context;
    int32_t id = frame->hd.stream_id;
    if ((frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
        frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        end_stream(h2, id, false);
        if (nghttp2_session_get_stream_local_close(h2, id) == 0)
            nghttp2_submit_rst_stream(h2, NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
    }
    channel->is_greeted |= frame->hd.type == NGHTTP2_SETTINGS;
    channel->is_draining |= frame->hd.type == NGHTTP2_GOAWAY;
    return 0;
}

static int on_close(nghttp2_session *h2, int32_t id, uint32_t error, void *channel)
{
    (void)error, (void)channel;
    end_stream(h2, id, true);
    return 0;
}

static ssize_t read_messages(nghttp2_session *h2, int32_t id, uint8_t *out, size_t room,
                             uint32_t *flags, nghttp2_data_source *source, void *channel)
{
    (void)source, (void)channel;
    struct stream *stream = nghttp2_session_get_stream_user_data(h2, id);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t size = MIN(room, stream->out.size - stream->sent_bytes);
    if (size)
        memcpy(out, stream->out.data + stream->sent_bytes, size);
    stream->sent_bytes += size;
    if (stream->sent_bytes < stream->out.size)
        return (ssize_t)size;
    stream->sent_bytes = stream->out.size = 0;
    if (stream->is_last_sent)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return size || stream->is_last_sent ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
}

static bool start_session(struct channel *channel)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_client_new(&channel->h2, callbacks, channel) != 0)
        channel->h2 = NULL;
    nghttp2_session_callbacks_del(callbacks);
    return channel->h2 &&
           nghttp2_submit_settings(channel->h2, NGHTTP2_FLAG_NONE, settings,
                                   sizeof settings / sizeof *settings) == 0 &&
           nghttp2_session_set_local_window_size(channel->h2, NGHTTP2_FLAG_NONE, 0, WINDOW_BYTES) ==
               0;
}

void ration_channel_open(struct channel *channel, const struct target *target)
{
    ration_transport_open(&channel->transport, target);
    if (!start_session(channel))
        channel->transport.problem = "out of memory";
}

void ration_channel_close(struct channel *channel)
{
    nghttp2_session_del(channel->h2);
    for (struct stream *stream = LIST_FIRST(&channel->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        ration_stream_free(stream);
    }
    ration_transport_close(&channel->transport);
    free(channel->unsent.data);
}

bool ration_channel_receive(struct channel *channel)
{
    struct transport *transport = &channel->transport;
    bool was_heard =
        !transport->is_ready && !transport->problem && ration_transport_connect(transport);
    /* As large as a record, so that GnuTLS never keeps bytes that no descriptor tells of. */
    uint8_t bytes[TLS_RECORD_BYTES];
    for (int reads = 0; reads < 64 && transport->is_ready && !transport->problem; reads++) {
        size_t size = ration_transport_read(transport, bytes, sizeof bytes);
        was_heard |= size > 0;
        if (size && nghttp2_session_mem_recv(channel->h2, bytes, size) < 0)
            transport->problem = "the server broke the HTTP/2 protocol";
        if (size < sizeof bytes)
            break;
    }
    return was_heard;
}

void ration_channel_flush(struct channel *channel)
{
    struct transport *transport = &channel->transport;
    struct bytes *unsent = &channel->unsent;
    if (!transport->is_ready || transport->problem)
        return;
    const uint8_t *bytes;
    for (ssize_t size;
         !transport->problem && (size = nghttp2_session_mem_send(channel->h2, &bytes)) != 0;)
        if (size < 0 || !ration_bytes_add(unsent, bytes, (size_t)size))
            transport->problem = "out of memory";
    size_t sent = 0;
    for (size_t size = 1; size && sent < unsent->size && !transport->problem; sent += size)
        size = ration_transport_write(transport, unsent->data + sent, unsent->size - sent);
    unsent->size -= sent;
    if (sent && unsent->size)
        memmove(unsent->data, unsent->data + sent, unsent->size);
    if (!transport->problem && !channel->is_draining && !nghttp2_session_want_read(channel->h2))
        transport->problem = "it does not speak gRPC; check the port, and whether it uses TLS";
}

bool ration_channel_has_room(const struct channel *channel)
{
    return channel->is_greeted && !channel->is_draining && !channel->transport.problem &&
           channel->request_count < MAX_SENT_REQUESTS &&
           (!channel->shared || channel->shared->out.size < MAX_UNSENT_BYTES);
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), value ? strlen(value) : 0,
                        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

/* NULL if the connection can have no more. */
static struct stream *open_stream(struct channel *channel, uint64_t now_ms)
{
    const nghttp2_nv headers[] = {
        header(":method", "POST"),
        header(":scheme", channel->transport.tls ? "https" : "http"),
        header(":path", "/ration.v1.RateLimiter/Stream"),
        header(":authority", channel->authority),
        header("te", "trailers"),
        header("content-type", CONTENT_TYPE),
        header("authorization", channel->authorization),
    };
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream =
        (struct stream){.channel = channel, .opened_ms = now_ms, .grpc_status = GRPC_NO_STATUS};
    LIST_INSERT_HEAD(&channel->streams, stream, link);
    stream->id = nghttp2_submit_request(
        channel->h2, NULL, headers, sizeof headers / sizeof *headers - !channel->authorization,
        &(nghttp2_data_provider){.read_callback = read_messages}, stream);
    if (stream->id > 0)
        return stream;
    ration_stream_free(stream);
    return NULL;
}

void ration_channel_send(struct channel *channel, struct request_list *waiting, uint64_t now_ms,
                         uint64_t timeout_ms)
{
    struct stream *old = channel->shared;
    if (old && now_ms - old->opened_ms >= STREAM_LIFETIME_MS && !old->out.size) {
        old->is_last_sent = true;
        nghttp2_session_resume_data(channel->h2, old->id);
        channel->shared = NULL;
    }
    bool is_large = TAILQ_FIRST(waiting)->size > MAX_SHARED_MESSAGE_BYTES;
    struct stream *stream =
        channel->shared && !is_large ? channel->shared : open_stream(channel, now_ms);
    if (!stream) {
        channel->is_draining = true;
        return;
    }
    stream->is_last_sent = is_large;
    channel->shared = is_large ? channel->shared : stream;
    if (!ration_stream_add_message(stream, waiting, timeout_ms))
        channel->transport.problem = "out of memory";
    nghttp2_session_resume_data(channel->h2, stream->id);
}
