/* A client's HTTP request, as a gateway forwards it, turned into a call. Forward auth and both of
 * Envoy's services share this. */
#pragma once

#include "decide/decision.h"
#include "rpc/headers.h"

struct forwarded {
    /* Given by the caller, who zeroes the rest. */
    struct headers headers;
    struct text method;
    struct text host;
    struct text path;
    struct text source; /* the address that the request came from; empty for a Unix socket */
    /* The source is the gateway, which has added its own client to X-Forwarded-For. */
    bool is_source_gateway;
    bool has_body; /* beside what the headers say */

    struct text
        allowed_origin; /* what Access-Control-Allow-Origin says, if `cors` has its origin */
    bool is_preflight;
};

/* Adds to a call. Returns what is wrong with the request, or NULL. */
const char *forwarded_read(struct arena *arena, const struct policy *policy,
                           struct forwarded *request, Call *call);

/* Of the headers, it reads only X-Forwarded-For. Empty if the client has no address. */
struct text forwarded_client(const struct forward_auth *settings, const struct forwarded *request);
bool forwarded_is_trusted(const struct forward_auth *settings, struct text address);

/* Notes one more key that a request carries. Two that differ are an invalid key. */
void call_add_key(Call *call, struct text key);
/* Likewise for the value of an Authorization header, with Basic credentials. */
void call_add_basic_key(struct arena *arena, const struct forward_auth *settings, Call *call,
                        struct text authorization);
/* Likewise for the query of a request's target. */
void call_add_query_keys(struct arena *arena, const struct forward_auth *settings, Call *call,
                         struct text target);
