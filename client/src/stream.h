/* One gRPC stream of a channel: its messages in both directions. For channel.c alone. */
#pragma once

#include "channel.h"

struct stream {
    LIST_ENTRY(stream) link;
    struct channel *channel;
    int32_t id;
    uint64_t opened_ms;
    struct bytes out;
    size_t sent_bytes; /* of `out` */
    bool is_last_sent; /* it gets no further message */
    struct bytes in;

    int grpc_status;
    int http_status; /* 0 until it is known */
    bool is_grpc;    /* by its content type */
    char reason[REASON_BYTES];
};

/* Larger than this, a message has a stream to itself, since the server may end that for its size.
 */
#define MAX_SHARED_MESSAGE_BYTES 65536

/* As ration_channel_send. False if memory ran out. */
bool ration_stream_add_message(struct stream *stream, struct request_list *waiting,
                               uint64_t timeout_ms);
/* False if the server's bytes make no sense, or memory ran out. */
bool ration_stream_take(struct stream *stream, const uint8_t *data, size_t size);
/* Ends the requests that it has not answered with its status, and frees it. */
void ration_stream_end(struct stream *stream);
void ration_stream_free(struct stream *stream);
