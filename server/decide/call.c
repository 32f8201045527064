#include "decide/call.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"

#include <stdlib.h>

#define TEXT_FIELD(member, max_bytes, is_name)              \
    {                                                       \
#member, offsetof(Call, member), max_bytes, is_name \
    }

/* A key, host or path is the bytes that a gateway's client sent, so it need not be UTF-8. */
static const struct text_field {
    const char *name;
    size_t offset;
    size_t max_bytes;
    bool is_name;
} text_fields[] = {
    TEXT_FIELD(api_key, MAX_API_KEY_BYTES, false),
    TEXT_FIELD(holder, MAX_NAME_BYTES, true),
    TEXT_FIELD(key_id, MAX_NAME_BYTES, true),
    TEXT_FIELD(org, MAX_NAME_BYTES, true),
    TEXT_FIELD(plan, MAX_NAME_BYTES, true),
    TEXT_FIELD(subscription, MAX_NAME_BYTES, true),
    TEXT_FIELD(method, MAX_NAME_BYTES, true),
    TEXT_FIELD(path, MAX_PATH_BYTES, false),
    TEXT_FIELD(host, MAX_PATH_BYTES, false),
    TEXT_FIELD(idempotency_key, MAX_NAME_BYTES, true),
};

static const char *check_text(struct arena *arena, const char *field, struct text text,
                              size_t max_bytes, bool is_name)
{
    if (text.size > max_bytes)
        return arena_printf(arena, "%s: longer than %zu bytes", field, max_bytes);
    if (text_is_printable_ascii(text))
        return NULL;
    if (text_has(text, '\0'))
        return arena_printf(arena, "%s: holds a NUL character", field);
    if (is_name && !text_is_utf8(text))
        return arena_printf(arena, "%s: not valid UTF-8", field);
    return NULL;
}

const char *name_check(struct arena *arena, const char *field, struct text name)
{
    return check_text(arena, field, name, MAX_NAME_BYTES, true);
}

static const char *check_identity(const Call *call)
{
    if ((call->api_key.len > 0) + (call->holder.len > 0) + (call->invalid_key != 0) > 1)
        return "set at most one of api_key, holder and invalid_key";
    if (call->holder.len)
        return NULL;
    return call->key_id.len         ? "key_id: only a call with a holder may have it"
           : call->org.len          ? "org: only a call with a holder may have it"
           : call->plan.len         ? "plan: only a call with a holder may have it"
           : call->subscription.len ? "subscription: only a call with a holder may have it"
                                    : NULL;
}

const char *costs_check(struct arena *arena, CostEntry *const *costs, size_t count)
{
    if (count > MAX_COST_UNITS)
        return arena_printf(arena, "cost: more than %d units", MAX_COST_UNITS);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < count; i++)
        problem = name_check(arena, "cost", from_wire(costs[i]->key));
    return problem;
}

static const char *check_maps(struct arena *arena, const Call *call)
{
    if (call->n_attributes > MAX_ATTRIBUTES)
        return arena_printf(arena, "attributes: more than %d entries", MAX_ATTRIBUTES);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < call->n_attributes; i++) {
        problem = name_check(arena, "attributes", from_wire(call->attributes[i]->key));
        if (!problem)
            problem = check_text(arena, "attributes", from_wire(call->attributes[i]->value),
                                 MAX_ATTRIBUTE_BYTES, false);
    }
    return problem ? problem : costs_check(arena, call->cost, call->n_cost);
}

const char *call_check(struct arena *arena, const Call *call, struct address *ip)
{
#pragma GCC unroll 10
    for (size_t i = 0; i < COUNT_OF(text_fields); i++) {
        const struct text_field *field = &text_fields[i];
        const ProtobufCBinaryData *value = (const void *)((const char *)call + field->offset);
        const char *problem = value->len ? check_text(arena, field->name, from_wire(*value),
                                                      field->max_bytes, field->is_name)
                                         : NULL;
        if (problem)
            return problem;
    }
    if (call->ip.len && !address_parse(from_wire(call->ip), ip))
        return arena_printf(arena, "ip: %s is not an IP address",
                            quoted(arena, from_wire(call->ip)));
    if (call->method.len && !text_is_http_token(from_wire(call->method)))
        return arena_printf(arena, "method: %s is not an HTTP method",
                            quoted(arena, from_wire(call->method)));
    const char *problem = check_identity(call);
    return problem ? problem : check_maps(arena, call);
}

struct text call_request_id(const Call *call)
{
    struct text id = from_wire(call->request_id);
    return id.size <= MAX_REQUEST_ID_BYTES && text_trim(id).size && text_is_printable_ascii(id)
               ? id
               : (struct text){0};
}

struct text call_attribute(const Call *call, struct text name)
{
    for (size_t i = call->n_attributes; i-- > 0;)
        if (text_equal(from_wire(call->attributes[i]->key), name))
            return from_wire(call->attributes[i]->value);
    return (struct text){0};
}

const uint64_t *costs_find(CostEntry *const *costs, size_t count, struct text unit)
{
    for (size_t i = count; i-- > 0;)
        if (text_equal(from_wire(costs[i]->key), unit))
            return &costs[i]->value;
    return NULL;
}

void call_add_attribute(struct arena *arena, Call *call, struct text name, struct text value)
{
    Ration__V1__Call__AttributesEntry *entry =
        MESSAGE_ADD(arena, call, attributes, ration__v1__call__attributes_entry__descriptor);
    entry->key = to_wire(name);
    entry->value = to_wire(value);
}

void call_add_cost(struct arena *arena, Call *call, struct text unit, uint64_t amount)
{
    CostEntry *entry = MESSAGE_ADD(arena, call, cost, ration__v1__call__cost_entry__descriptor);
    entry->key = to_wire(unit);
    entry->value = amount;
}

/* The entries of both maps start alike. */
static int compare_entries(const void *left, const void *right)
{
    const size_t offset = offsetof(CostEntry, key);
    const ProtobufCBinaryData *a = (const void *)(*(const char *const *)left + offset);
    const ProtobufCBinaryData *b = (const void *)(*(const char *const *)right + offset);
    return text_compare(from_wire(*a), from_wire(*b));
}

/* A client may send a map in another order each time. */
static void *sorted_entries(void **copy, const void *entries, size_t count)
{
    text_put((void *)copy, (struct text){entries, count * sizeof *copy});
    qsort((void *)copy, count, sizeof *copy, compare_entries);
    return (void *)copy;
}

void call_write_fingerprint(struct buffer *out, const Call *call)
{
    void *attributes[MAX_ATTRIBUTES];
    void *cost[MAX_COST_UNITS];
    Call plain = *call;
    plain.base.n_unknown_fields = 0;
    plain.request_id.len = 0;
    plain.attributes =
        sorted_entries(attributes, (const void *)call->attributes, call->n_attributes);
    plain.cost = sorted_entries(cost, (const void *)call->cost, call->n_cost);
    message_encode(out, &plain);
}
