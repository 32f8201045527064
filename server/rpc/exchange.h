/* One HTTP/1.1 request and its response: Connect RPCs, forward auth and the plain pages. */
#pragma once

#include "rpc/headers.h"
#include "rpc/rpc.h"

#include <sys/queue.h>

struct exchange {
    struct rpc rpc; /* its arena holds everything */

    /* The request. */
    bool is_on_admin_port;
    bool has_certificate;
    bool is_peer_trusted;
    struct text peer;
    struct text method;
    struct text path;
    struct headers headers;
    struct buffer body;
    size_t received_bytes; /* of the body, kept or not */

    void (*handle)(struct exchange *exchange);
    void (*on_response)(struct exchange *exchange); /* may be set while it waits for one */

    STAILQ_ENTRY(exchange) link; /* while it waits for another thread */
    bool is_json;
    bool is_gzipped;
    bool is_proven; /* it showed a right to be here, beyond a health check */

    /* The response, which is complete once it has a status. Its names and values end in NUL. */
    unsigned status;
    struct headers reply_headers;
    struct text reply_body;
};

/* Calls `handle`, once the body is in. */
void exchange_run(struct exchange *exchange);

/* Copies both. An empty value adds nothing. */
void exchange_add_header(struct exchange *exchange, struct text name, struct text value);
/* The body must last as long as the arena. */
void exchange_respond(struct exchange *exchange, unsigned status, const char *content_type,
                      struct text body);
