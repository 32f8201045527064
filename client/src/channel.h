/* RateLimiter/Stream on one connection. Nothing blocks. */
#pragma once

#include "request.h"
#include "transport.h"

#include <nghttp2/nghttp2.h>

#define CLIENT_ID_BYTES 16

struct channel {
    /* Given by the caller. */
    const char *authority;
    const char *authorization; /* may be NULL */
    const uint8_t *client_id;
    uint32_t retry_within_ms;
    struct request_list *sent; /* in the order of sending; those that it has to answer */
    /* The request has its answer, or a status, or has lost its stream. This takes it off `sent`. */
    void (*on_end)(void *context, struct request *request);
    void *context;

    struct transport transport;
    nghttp2_session *h2;
    struct bytes unsent;
    LIST_HEAD(, stream) streams;
    struct stream *shared;           /* the one that takes new messages; may be NULL */
    size_t request_count;            /* of `sent` */
    bool is_greeted;                 /* the server's settings have come */
    bool is_draining;                /* the server takes no more calls here */
    char drain_reason[REASON_BYTES]; /* if an answer gave one */
};

/* On any failure, these set the transport's problem. */
void ration_channel_open(struct channel *channel, const struct target *target);
void ration_channel_close(struct channel *channel);

/* Returns whether the server was heard from. */
bool ration_channel_receive(struct channel *channel);
void ration_channel_flush(struct channel *channel);

bool ration_channel_has_room(const struct channel *channel);
/* Sends the first of `waiting` and those after it that can share its message, and moves them to
 * `sent`. The server has `timeout_ms` to answer. */
void ration_channel_send(struct channel *channel, struct request_list *waiting, uint64_t now_ms,
                         uint64_t timeout_ms);
