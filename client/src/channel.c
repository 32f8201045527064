#include "channel.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define WINDOW_BYTES (16 << 20)
#define MAX_REPLY_BYTES (64UL << 20)
#define TLS_RECORD_BYTES 16384

static const char *const paths[] = {
    [RATION_CHECK] = "/ration.v1.RateLimiter/Check",
    [RATION_CONSUME] = "/ration.v1.RateLimiter/Consume",
    [RATION_CHARGE] = "/ration.v1.RateLimiter/Charge",
    [RATION_REFUND] = "/ration.v1.RateLimiter/Refund",
    [RATION_CONSUME_BATCH] = "/ration.v1.RateLimiter/ConsumeBatch",
};

/* Percent-decoded. Control characters stay encoded, since it goes into the caller's log. */
static void set_reason(struct request *request, const char *message)
{
    size_t size = 0;
    for (; *message && size + 1 < sizeof request->reason; message++) {
        bool is_escape = *message == '%' && isxdigit((unsigned char)message[1]) &&
                         isxdigit((unsigned char)message[2]);
        long byte = is_escape ? strtol((char[]){message[1], message[2], 0}, NULL, 16) : 0;
        bool is_decoded = byte >= ' ' && byte != 0x7F;
        request->reason[size++] = (char)(is_decoded ? byte : *message);
        message += is_decoded ? 2 : 0;
    }
    request->reason[size] = '\0';
}

/* For an answer without a grpc-status, such as a proxy's own, as gRPC's spec maps it. The codes
 * that this library does not tell apart are all UNKNOWN. */
static void map_http_status(struct request *request)
{
    int status = request->http_status;
    request->grpc_status = status == 401   ? GRPC_UNAUTHENTICATED
                           : status == 403 ? GRPC_PERMISSION_DENIED
                           : status == 429 || (status >= 502 && status <= 504) ? GRPC_UNAVAILABLE
                                                                               : GRPC_UNKNOWN;
    snprintf(request->reason, sizeof request->reason, "the answer was HTTP %d, not gRPC", status);
}

/* nghttp2 ends names and values in NUL. */
static int on_header(nghttp2_session *h2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *channel)
{
    (void)name_size, (void)value_size, (void)flags, (void)channel;
    struct request *request = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    if (request && strcmp((const char *)name, "grpc-status") == 0)
        request->grpc_status = (int)strtol((const char *)value, NULL, 10);
    else if (request && strcmp((const char *)name, "grpc-message") == 0)
        set_reason(request, (const char *)value);
    else if (request && strcmp((const char *)name, ":status") == 0)
        request->http_status = (int)strtol((const char *)value, NULL, 10);
    return 0;
}

static int on_data(nghttp2_session *h2, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *channel)
{
    (void)flags, (void)channel;
    struct request *request = nghttp2_session_get_stream_user_data(h2, stream);
    bool is_kept = !request || (request->reply.size < MAX_REPLY_BYTES &&
                                ration_bytes_add(&request->reply, data, size));
    return is_kept ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_frame(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    (void)h2;
    struct channel *channel = context;
    channel->is_greeted |= frame->hd.type == NGHTTP2_SETTINGS;
    channel->is_draining |= frame->hd.type == NGHTTP2_GOAWAY;
    return 0;
}

static int on_close(nghttp2_session *h2, int32_t stream, uint32_t error, void *context)
{
    struct channel *channel = context;
    struct request *request = nghttp2_session_get_stream_user_data(h2, stream);
    if (request) {
        bool is_answered = request->http_status > 200 || (request->http_status && !error);
        if (request->grpc_status < 0 && is_answered)
            map_http_status(request);
        channel->stream_count--;
        channel->on_end(channel->context, request);
    }
    return 0;
}

static ssize_t read_frame(nghttp2_session *h2, int32_t stream, uint8_t *out, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *channel)
{
    (void)source, (void)channel;
    struct request *request = nghttp2_session_get_stream_user_data(h2, stream);
    if (!request)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t size = MIN(room, request->frame_size - request->sent_bytes);
    memcpy(out, request->frame + request->sent_bytes, size);
    request->sent_bytes += size;
    if (request->sent_bytes == request->frame_size)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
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
           channel->stream_count < nghttp2_session_get_remote_settings(
                                       channel->h2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), value ? strlen(value) : 0,
                        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

void ration_channel_send(struct channel *channel, struct request *request, uint64_t timeout_ms)
{
    /* It has eight digits at most, and is copied, since a request may end before it is sent. */
    char timeout[12];
    int size = snprintf(timeout, sizeof timeout, "%um", (unsigned)MIN(timeout_ms, 99999999));
    nghttp2_nv headers[] = {
        header(":method", "POST"),
        header(":scheme", channel->transport.tls ? "https" : "http"),
        header(":path",
               request->is_settlement ? "/ration.v1.RateLimiter/Settle" : paths[request->rpc]),
        header(":authority", channel->authority),
        header("te", "trailers"),
        header("content-type", "application/grpc"),
        {(uint8_t *)"grpc-timeout", (uint8_t *)timeout, strlen("grpc-timeout"), (size_t)size,
         NGHTTP2_NV_FLAG_NO_COPY_NAME},
        header("authorization", channel->authorization),
    };
    size_t count = sizeof headers / sizeof *headers - !channel->authorization;
    request->sent_bytes = request->reply.size = 0;
    request->grpc_status = -1;
    request->http_status = 0;
    request->reason[0] = '\0';
    request->stream =
        nghttp2_submit_request(channel->h2, NULL, headers, count,
                               &(nghttp2_data_provider){.read_callback = read_frame}, request);
    if (request->stream > 0) {
        channel->stream_count++;
        return;
    }
    /* Stream numbers run out after a billion calls. */
    channel->is_draining = true;
    request->stream = 0;
}

void ration_channel_cancel(struct channel *channel, struct request *request)
{
    nghttp2_session_set_stream_user_data(channel->h2, request->stream, NULL);
    nghttp2_submit_rst_stream(channel->h2, NGHTTP2_FLAG_NONE, request->stream, NGHTTP2_CANCEL);
    channel->stream_count--;
}
