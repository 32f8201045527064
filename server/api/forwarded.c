#include "api/forwarded.h"

#include "base/log.h"

void headers_add(struct arena *arena, struct headers *headers, struct text name, struct text value)
{
    *ARENA_PUSH(arena, headers->items, headers->count) = (struct header){name, value};
}

struct text headers_find(const struct headers *headers, struct text name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (text_equal_folded(headers->items[i].name, name))
            return text_trim(headers->items[i].value);
    return (struct text){0};
}

void call_add_key(Call *call, struct text key)
{
    if (call->api_key.len && key.size && !text_equal(from_wire(call->api_key), key))
        call->invalid_key = true;
    else if (key.size)
        call->api_key = to_wire(key);
}

void call_settle_identity(Call *call)
{
    if (call->holder.len)
        call->invalid_key = false;
    else
        call->key_id.len = call->org.len = call->plan.len = call->subscription.len = 0;
    if (call->holder.len || call->invalid_key)
        call->api_key.len = 0;
}

static void read_keys(const struct forward_auth *settings, const struct headers *headers,
                      Call *call)
{
    for (const struct header *header = headers->items;
         headers->count && header < headers->items + headers->count; header++) {
        for (size_t i = 0; i < settings->key_header_count; i++) {
            if (!text_equal_folded(header->name, settings->key_headers[i]))
                continue;
            bool is_authorization = text_equal_folded(header->name, TEXT("Authorization"));
            call_add_key(call,
                         is_authorization ? bearer_token(header->value) : text_trim(header->value));
        }
    }
}

static bool is_trusted(const struct forward_auth *settings, struct text address)
{
    struct address parsed;
    return settings->trusted_proxies.count && address_parse(address, &parsed) &&
           address_is_in(&parsed, &settings->trusted_proxies);
}

/* Each proxy adds its client on the right, so all left of the last untrusted entry is hearsay. */
static struct text client_address(const struct forward_auth *settings,
                                  const struct forwarded *request)
{
    struct text address = request->source;
    if (!request->is_source_gateway && !is_trusted(settings, address))
        return address;
    for (size_t i = 0; i < request->headers.count; i++) {
        if (!text_equal_folded(request->headers.items[i].name, TEXT("X-Forwarded-For")))
            continue;
        for (struct text rest = request->headers.items[i].value; rest.size;) {
            struct text entry = text_trim(text_take_until(&rest, ','));
            if (entry.size && !is_trusted(settings, entry))
                address = entry;
        }
    }
    return address;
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

const char *forwarded_read(struct arena *arena, const struct forward_auth *settings,
                           const struct forwarded *request, Call *call)
{
    call->method = to_wire(request->method);
    call->path = to_wire(request->path);
    call->ip = to_wire(client_address(settings, request));
    read_keys(settings, &request->headers, call);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < settings->field_count; i++)
        problem = read_mapped(arena, &settings->fields[i], &request->headers, call);
    call_settle_identity(call);
    return problem;
}

void identity_headers(struct arena *arena, const Decision *decision,
                      struct header headers[IDENTITY_HEADERS])
{
    headers[0] = (struct header){TEXT("Ration-Holder"), from_wire(decision->holder)};
    headers[1] = (struct header){TEXT("Ration-Key-Id"), from_wire(decision->key_id)};
    headers[2] = (struct header){TEXT("Ration-Plan"), from_wire(decision->plan)};
    for (size_t i = 0; i < IDENTITY_HEADERS; i++) {
        struct buffer escaped = {.arena = arena};
        escape_percent(&escaped, headers[i].value);
        headers[i].value = buffer_text(&escaped);
    }
}

void forwarded_observe(struct engine *engine, const struct decision *decision)
{
    if (decision->problem)
        log_warning("refused a malformed request from a gateway: %s", decision->problem);
    engine_observe(engine, decision);
}
