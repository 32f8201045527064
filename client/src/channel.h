/* gRPC on one connection. Nothing blocks. */
#pragma once

#include "request.h"
#include "transport.h"

#include <nghttp2/nghttp2.h>

struct channel {
    /* Given by the caller. */
    const char *authority;
    const char *authorization; /* may be NULL */
    /* The request's stream has closed, with or without a status. */
    void (*on_end)(void *context, struct request *request);
    void *context;

    struct transport transport;
    nghttp2_session *h2;
    struct bytes unsent;
    size_t stream_count;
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
/* The server has `timeout_ms` to answer. */
void ration_channel_send(struct channel *channel, struct request *request, uint64_t timeout_ms);
/* `on_end` is not called for it. */
void ration_channel_cancel(struct channel *channel, struct request *request);
