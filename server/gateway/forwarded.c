#include "gateway/forwarded.h"

#include "base/memory.h"
#include "service/tokens.h"

#include <sodium.h>

void call_add_key(Call *call, struct text key)
{
    if (call->api_key.len && key.size && !text_equal(from_wire(call->api_key), key))
        call->invalid_key = true;
    else if (key.size)
        call->api_key = to_wire(key);
}

/* A gateway may pass on all that it has. Its own word on the holder beats a key, and facts about a
 * holder mean nothing without one. */
static void settle_identity(Call *call)
{
    if (call->holder.len)
        call->invalid_key = false;
    else
        call->key_id.len = call->org.len = call->plan.len = call->subscription.len = 0;
    if (call->holder.len || call->invalid_key)
        call->api_key.len = 0;
}

void call_add_basic_key(struct arena *arena, const struct forward_auth *settings, Call *call,
                        struct text authorization)
{
    struct text rest = text_trim(authorization);
    if (!settings->basic_auth || !text_take_prefix_folded(&rest, "basic "))
        return;
    char *bytes = arena_alloc(arena, rest.size);
    struct text password = {bytes, 0};
    if (sodium_base642bin((unsigned char *)bytes, rest.size, rest.data, rest.size, " =",
                          &password.size, NULL, sodium_base64_VARIANT_ORIGINAL_NO_PADDING) != 0) {
        call->invalid_key = true;
        return;
    }
    struct text user = text_take_until(&password, ':');
    call_add_key(call, settings->basic_auth == BASIC_USER ? user : password);
}

static void read_header_keys(struct arena *arena, const struct forward_auth *settings,
                             const struct header *header, Call *call)
{
    bool is_authorization = text_equal_folded(header->name, TEXT("Authorization"));
    if (is_authorization)
        call_add_basic_key(arena, settings, call, header->value);
    for (size_t i = 0; i < settings->key_header_count; i++)
        if (text_equal_folded(header->name, settings->key_headers[i]))
            call_add_key(call,
                         is_authorization ? bearer_token(header->value) : text_trim(header->value));
}

/* A plus sign stays one, since no key has a space. */
void call_add_query_keys(struct arena *arena, const struct forward_auth *settings, Call *call,
                         struct text target)
{
    struct text query = text_take_until(&target, '#');
    text_take_until(&query, '?');
    while (query.size) {
        struct text value = text_take_until(&query, '&');
        struct text name = percent_decode(arena, text_take_until(&value, '='));
        for (size_t i = 0; i < settings->key_parameter_count; i++)
            if (text_equal(name, settings->key_parameters[i]))
                call_add_key(call, percent_decode(arena, value));
    }
}

/* nginx writes "unix:" for such a client. */
static bool is_unix_socket(struct text address)
{
    return !address.size || text_take_prefix(&address, "unix:");
}

bool forwarded_is_trusted(const struct forward_auth *settings, struct text address)
{
    struct address parsed;
    if (is_unix_socket(address))
        return settings->trusts_unix_sockets;
    return settings->trusted_proxies.count && address_parse(address, &parsed) &&
           address_is_in(&parsed, &settings->trusted_proxies);
}

/* Each proxy adds its client on the right, so all left of the last untrusted entry is hearsay. If
 * all are trusted, the first is a client inside their network. */
struct text forwarded_client(const struct forward_auth *settings, const struct forwarded *request)
{
    struct text address = {0};
    bool is_proxied = request->is_source_gateway || forwarded_is_trusted(settings, request->source);
    for (size_t i = 0; is_proxied && i < request->headers.count; i++) {
        if (!text_equal_folded(request->headers.items[i].name, TEXT("X-Forwarded-For")))
            continue;
        for (struct text rest = request->headers.items[i].value; rest.size;) {
            struct text entry = text_trim(text_take_until(&rest, ','));
            if (entry.size && (!address.size || !forwarded_is_trusted(settings, entry)))
                address = entry;
        }
    }
    address = text_or(address, request->source);
    return is_unix_socket(address) ? TEXT("") : address;
}

static const char *set_field(struct arena *arena, const struct mapped_field *mapped,
                             struct text value, Call *call)
{
    ProtobufCBinaryData *const texts[] = {
        [FIELD_HOLDER] = &call->holder,
        [FIELD_KEY_ID] = &call->key_id,
        [FIELD_ORG] = &call->org,
        [FIELD_PLAN] = &call->plan,
        [FIELD_SUBSCRIPTION] = &call->subscription,
        [FIELD_IP] = &call->ip,
        [FIELD_REQUEST_ID] = &call->request_id,
        [FIELD_HOST] = &call->host,
    };
    uint64_t amount;
    if (mapped->field == FIELD_ATTRIBUTE)
        call_add_attribute(arena, call, mapped->name, value);
    else if (mapped->field != FIELD_COST)
        *texts[mapped->field] = to_wire(value);
    else if (text_to_number(value, &amount))
        call_add_cost(arena, call, mapped->name, amount);
    else
        return arena_printf(arena, "%.*s: not a whole number", TEXT_ARG(mapped->header));
    return NULL;
}

static const char *read_mapped(struct arena *arena, const struct mapped_field *mapped,
                               const struct headers *headers, Call *call)
{
    struct text value = headers_find(headers, mapped->header);
    /* One of the two may be the client's. */
    for (size_t i = 0; mapped->field != FIELD_REQUEST_ID && i < headers->count; i++)
        if (text_equal_folded(headers->items[i].name, mapped->header) &&
            !text_equal(text_trim(headers->items[i].value), value))
            return arena_printf(arena, "%.*s: given twice", TEXT_ARG(mapped->header));
    return value.size ? set_field(arena, mapped, value, call) : NULL;
}

static bool has_body(const struct forwarded *request)
{
    static const struct text signs[] = {TEXT_INIT("Content-Length"), TEXT_INIT("Transfer-Encoding"),
                                        TEXT_INIT("Ration-Has-Body")};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        struct text value = headers_find(&request->headers, signs[i]);
        if (value.size && !text_is(value, "0"))
            return true;
    }
    return request->has_body;
}

static void read_origin(const struct cors *cors, struct forwarded *request)
{
    struct text origin = headers_find(&request->headers, TEXT("Origin"));
    const struct text *listed = map_find(&cors->origins, origin);
    if (!listed && !(cors->takes_any && origin.size))
        return;
    request->allowed_origin = listed ? origin : TEXT("*");
    request->is_preflight =
        text_is(request->method, "OPTIONS") && !has_body(request) &&
        headers_find(&request->headers, TEXT("Access-Control-Request-Method")).size;
}

const char *forwarded_read(struct arena *arena, const struct policy *policy,
                           struct forwarded *request, Call *call)
{
    const struct forward_auth *settings = &policy->forward_auth;
    call->method = to_wire(request->method);
    call->host = to_wire(request->host);
    call->path = to_wire(request->path);
    call->ip = to_wire(forwarded_client(settings, request));
    for (size_t i = 0; i < request->headers.count; i++)
        read_header_keys(arena, settings, &request->headers.items[i], call);
    if (settings->key_parameter_count)
        call_add_query_keys(arena, settings, call, request->path);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < settings->field_count; i++)
        problem = read_mapped(arena, &settings->fields[i], &request->headers, call);
    if (policy->cors.origins.count || policy->cors.takes_any)
        read_origin(&policy->cors, request);
    if (request->is_preflight) {
        call->holder.len = call->api_key.len = 0;
        call->invalid_key = false;
    }
    settle_identity(call);
    return problem;
}
