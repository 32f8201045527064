/* envoy.service.auth.v3.Authorization */
#include "envoy/envoy.h"

#include "gateway/logged_caller.h"
#include "gateway/relayed.h"

#include <envoy/auth.pb-c.h>

#define DESCRIPTOR(name) envoy__service__auth__v3__##name##__descriptor
#define ACTION(name) ENVOY__SERVICE__AUTH__V3__HEADER_VALUE_OPTION__ACTION__##name

typedef Envoy__Service__Auth__V3__AttributeContext Context;
typedef Envoy__Service__Auth__V3__HttpRequest HttpRequest;
typedef Envoy__Service__Auth__V3__HeaderValueOption HeaderOption;
typedef Envoy__Service__Auth__V3__Status Status;

struct authorization {
    struct rpc *rpc;
    struct forwarded request;
};

static HeaderOption *new_header(struct arena *arena, struct text name, struct text value)
{
    HeaderOption *option = message_new(arena, &DESCRIPTOR(header_value_option));
    option->header = message_new(arena, &DESCRIPTOR(header_value));
    option->header->key = to_wire(name);
    option->header->value = to_wire(value);
    option->append_action = ACTION(OVERWRITE_IF_EXISTS_OR_ADD);
    return option;
}

static HeaderOption **client_headers(struct arena *arena, const struct headers *headers)
{
    HeaderOption **options = ARENA_NEW(arena, HeaderOption *, headers->count);
    for (size_t i = 0; i < headers->count; i++) {
        options[i] = new_header(arena, headers->items[i].name, headers->items[i].value);
        if (text_is(headers->items[i].name, EXPOSED_HEADERS)) /* the back end has its own too */
            options[i]->append_action = ACTION(APPEND_IF_EXISTS_OR_ADD);
    }
    return options;
}

static Envoy__Service__Auth__V3__OkHttpResponse *
allow(const struct decision *decision, const struct headers *for_client, const struct headers *sent)
{
    struct arena *arena = decision->arena;
    const Decision *reply = &decision->reply;
    Envoy__Service__Auth__V3__OkHttpResponse *ok =
        message_new(arena, &DESCRIPTOR(ok_http_response));
    ok->response_headers_to_add = client_headers(arena, for_client);
    ok->n_response_headers_to_add = for_client->count;
    if (decision->request_id.size)
        *ARENA_PUSH(arena, ok->headers, ok->n_headers) =
            new_header(arena, TEXT("X-Request-Id"), decision->request_id);

    struct header identity[IDENTITY_HEADERS];
    identity_headers(arena, reply, identity);
    for (size_t i = 0; i < IDENTITY_HEADERS; i++)
        if (identity[i].value.size)
            *ARENA_PUSH(arena, ok->headers, ok->n_headers) =
                new_header(arena, identity[i].name, identity[i].value);
    /* The back end trusts Ration-* headers, so none may be the client's. Envoy removes after it
     * sets. */
    for (size_t i = 0; i < sent->count; i++) {
        struct text name = sent->items[i].name;
        if (!headers_find(&(struct headers){identity, IDENTITY_HEADERS}, name).size &&
            text_take_prefix_folded(&name, "ration-"))
            *ARENA_PUSH(arena, ok->headers_to_remove, ok->n_headers_to_remove) =
                to_wire(sent->items[i].name);
    }
    return ok;
}

static Status *new_status(struct arena *arena, uint32_t code)
{
    Status *status = message_new(arena, &DESCRIPTOR(status));
    status->code = code;
    return status;
}

static Envoy__Service__Auth__V3__Metadata *metadata_for_log(const struct decision *decision)
{
    struct arena *arena = decision->arena;
    Envoy__Service__Auth__V3__Metadata *metadata = message_new(arena, &DESCRIPTOR(metadata));
    Envoy__Service__Auth__V3__Metadata__FieldsEntry *entry =
        MESSAGE_ADD(arena, metadata, fields, DESCRIPTOR(metadata__fields_entry));
    entry->key = to_wire(TEXT("caller"));
    entry->value = message_new(arena, &DESCRIPTOR(text));
    entry->value->string_value = to_wire(logged_caller_format(decision));
    return metadata;
}

static void answer(struct decision *decision)
{
    struct authorization *authorization = decision->context;
    struct arena *arena = decision->arena;
    const Decision *reply = &decision->reply;
    struct relayed relayed =
        relayed_make(authorization->rpc->engine, decision, &authorization->request);
    Envoy__Service__Auth__V3__CheckResponse *response =
        message_new(arena, &DESCRIPTOR(check_response));
    response->dynamic_metadata = metadata_for_log(decision);
    if (reply->outcome == OUTCOME(ALLOWED)) {
        response->status = new_status(arena, RPC_OK);
        response->ok_response =
            allow(decision, &relayed.for_client, &authorization->request.headers);
    } else {
        /* Envoy goes by this code alone. */
        response->status =
            new_status(arena, reply->status == 400 ? RPC_PERMISSION_DENIED
                                                   : rpc_code_of_refusal(reply->status));
        response->denied_response = message_new(arena, &DESCRIPTOR(denied_http_response));
        response->denied_response->status = new_status(arena, reply->status);
        response->denied_response->headers = client_headers(arena, &relayed.for_client);
        response->denied_response->n_headers = relayed.for_client.count;
        response->denied_response->body = to_wire(relayed.body);
    }
    rpc_reply(authorization->rpc, response);
}

static void read_request(struct arena *arena, const Context *context, struct forwarded *request)
{
    if (context->source && context->source->address && context->source->address->socket_address)
        request->source = from_wire(context->source->address->socket_address->address);
    const HttpRequest *http = context->request ? context->request->http : NULL;
    if (!http)
        return;
    request->method = from_wire(http->method);
    request->host = from_wire(http->host);
    request->path = from_wire(http->path);
    request->has_body = http->body.len || http->raw_body.len;
    for (size_t i = 0; i < http->n_headers; i++)
        headers_add(arena, &request->headers, from_wire(http->headers[i]->key),
                    from_wire(http->headers[i]->value));
    for (size_t i = 0; http->header_map && i < http->header_map->n_headers; i++) {
        const Envoy__Service__Auth__V3__HeaderValue *header = http->header_map->headers[i];
        headers_add(arena, &request->headers, from_wire(header->key),
                    text_or(from_wire(header->raw_value), from_wire(header->value)));
    }
}

static void authorize(struct rpc *rpc, const Context *context, const char *problem)
{
    struct arena *arena = &rpc->arena;
    struct authorization *authorization = ARENA_NEW(arena, struct authorization, 1);
    authorization->rpc = rpc;
    Call *call = message_new(arena, &ration__v1__call__descriptor);
    if (context) {
        read_request(arena, context, &authorization->request);
        const struct policy *policy = directory_policy(rpc->engine->service->directory);
        /* Envoy's own, which its logs and traces have too. */
        call->request_id =
            to_wire(headers_find(&authorization->request.headers, TEXT("X-Request-Id")));
        problem = forwarded_read(arena, policy, &authorization->request, call);
        for (size_t i = 0; i < context->n_context_extensions; i++)
            call_add_attribute(arena, call, from_wire(context->context_extensions[i]->key),
                               from_wire(context->context_extensions[i]->value));
    }
    rpc_note_trace(rpc, headers_find(&authorization->request.headers, TEXT("traceparent")));
    struct decision *decision = rpc_new_decision(rpc, call, ACTION_CONSUME, answer, authorization);
    decision->is_preflight = authorization->request.is_preflight;
    decision_start(decision, problem);
}

void envoy_authorize(struct rpc *rpc)
{
    authorize(rpc, ((Envoy__Service__Auth__V3__CheckRequest *)rpc->request)->attributes, NULL);
}

void envoy_refuse_authorization(struct rpc *rpc, const char *problem)
{
    authorize(rpc, NULL, problem);
}
