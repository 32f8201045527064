#include "gateway/relayed.h"

#include "base/log.h"
#include "decide/response.h"
#include "rpc/rpc.h"

static bool is_grpc(const struct forwarded *request)
{
    struct text type = headers_find(&request->headers, TEXT("Content-Type"));
    return text_take_prefix_folded(&type, "application/grpc") &&
           (!type.size || type.data[0] != '-');
}

/* gRPC's clients would read the HTTP status 429 as UNAVAILABLE, and retry at once. */
static void refuse_as_grpc(struct arena *arena, const Decision *reply, struct relayed *relayed)
{
    struct headers *headers = &relayed->for_client;
    for (size_t i = 0; i < headers->count; i++)
        if (text_is(headers->items[i].name, "Content-Type"))
            headers->items[i].value = TEXT("application/grpc");
    headers_add(arena, headers, TEXT("grpc-status"),
                text_of(arena_printf(arena, "%d", rpc_code_of_refusal(reply->status))));
    headers_add(arena, headers, TEXT("grpc-message"), text_of(response_detail(reply->outcome)));
    relayed->body = TEXT("");
}

/* The back end says who may read its own responses, so only a refusal gets more than the list. */
static void add_cors_headers(struct arena *arena, const Decision *reply,
                             const struct forwarded *request, struct headers *headers)
{
    struct buffer names = {.arena = arena};
    for (size_t i = 0; i < headers->count; i++) {
        if (text_is(headers->items[i].name, "Content-Type"))
            continue;
        buffer_add_string(&names, names.size ? ", " : "");
        buffer_add(&names, headers->items[i].name);
    }
    if (names.size && !request->is_preflight)
        headers_add(arena, headers, TEXT(EXPOSED_HEADERS), buffer_text(&names));
    if (reply->outcome == OUTCOME(ALLOWED))
        return;
    headers_add(arena, headers, TEXT("Access-Control-Allow-Origin"), request->allowed_origin);
    headers_add(arena, headers, TEXT("Vary"), TEXT("Origin"));
    if (!text_is(request->allowed_origin, "*"))
        headers_add(arena, headers, TEXT("Access-Control-Allow-Credentials"), TEXT("true"));
}

struct relayed relayed_make(struct engine *engine, const struct decision *decision,
                            const struct forwarded *request)
{
    struct arena *arena = decision->arena;
    const Decision *reply = &decision->reply;
    if (decision->problem)
        log_warning("refused a malformed request from a gateway: %s", decision->problem);
    engine_observe(engine, decision);

    struct relayed relayed = {.body = from_wire(reply->body)};
    for (size_t i = 0; i < reply->n_headers; i++)
        headers_add(arena, &relayed.for_client, from_wire(reply->headers[i]->name),
                    from_wire(reply->headers[i]->value));
    if (reply->outcome != OUTCOME(ALLOWED) && is_grpc(request))
        refuse_as_grpc(arena, reply, &relayed);
    if (request->allowed_origin.size)
        add_cors_headers(arena, reply, request, &relayed.for_client);
    return relayed;
}

void identity_headers(struct arena *arena, const Decision *decision,
                      struct header headers[IDENTITY_HEADERS])
{
    headers[0] = (struct header){TEXT("Ration-Holder"), from_wire(decision->holder)};
    headers[1] = (struct header){TEXT("Ration-Key-Id"), from_wire(decision->key_id)};
    headers[2] = (struct header){TEXT("Ration-Plan"), from_wire(decision->plan)};
    headers[3] = (struct header){TEXT(RECEIPT_HEADER), from_wire(decision->receipt)};
    for (size_t i = 0; i < IDENTITY_HEADERS; i++) {
        struct buffer escaped = {.arena = arena};
        escape_percent(&escaped, headers[i].value);
        headers[i].value = buffer_text(&escaped);
    }
}
