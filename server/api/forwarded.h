/* A client's HTTP request, as a gateway forwards it, turned into a call. Forward auth and Envoy's
 * ext_authz share this. */
#pragma once

#include "api/rpc.h"

struct header {
    struct text name;
    struct text value;
};

struct headers {
    struct header *items;
    size_t count;
};

void headers_add(struct arena *arena, struct headers *headers, struct text name, struct text value);
/* The first value, trimmed, in any letter case. */
struct text headers_find(const struct headers *headers, struct text name);

struct forwarded {
    struct headers headers;
    struct text method;
    struct text path;
    struct text source; /* the address that the request came from; may be empty */
    /* The source is the gateway, which has added its own client to X-Forwarded-For. */
    bool is_source_gateway;
};

/* Fills in a new call. Returns what is wrong with the request, or NULL. */
const char *forwarded_read(struct arena *arena, const struct forward_auth *settings,
                           const struct forwarded *request, Call *call);

/* Notes one more key that a request carries. Two that differ are an invalid key. */
void call_add_key(Call *call, struct text key);
/* A gateway may pass on all that it has. Its own word on the holder beats a key, and facts about a
 * holder mean nothing without one. */
void call_settle_identity(Call *call);

#define IDENTITY_HEADERS 3
/* Ration-Holder, Ration-Key-Id and Ration-Plan, for the back end. A value may be empty. */
void identity_headers(struct arena *arena, const Decision *decision,
                      struct header headers[IDENTITY_HEADERS]);

/* Counts the decision, and logs why it was malformed if so: the refusal does not say. */
void forwarded_observe(struct engine *engine, const struct decision *decision);
