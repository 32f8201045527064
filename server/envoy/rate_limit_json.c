/* POST /json: the rate-limit service in protobuf's own JSON, which has special forms for wrappers,
 * durations and structs, and leaves defaults out. */
#include "envoy/envoy.h"

#include "base/memory.h"
#include "ratelimit/metadata.h"
#include "wire/field.h"
#include "wire/json.h"

#include <sodium.h>
#include <stdlib.h>

static json_t *text_to_json(struct arena *arena, ProtobufCBinaryData bytes)
{
    struct buffer escaped = {.arena = arena};
    if (text_is_utf8(from_wire(bytes)))
        return json_stringn(bytes.len ? (const char *)bytes.data : "", bytes.len);
    escape_percent(&escaped, from_wire(bytes));
    return json_string(buffer_string(&escaped));
}

static json_t *struct_to_json(struct arena *arena, const Struct *fields);

static json_t *value_to_json(struct arena *arena, const StructValue *value)
{
    json_t *list;
    switch (value->kind_case) {
    case VALUE_KIND(NUMBER):
        return value->number_value > -(double)MAX_EXACT_NUMBER &&
                       value->number_value < (double)MAX_EXACT_NUMBER &&
                       value->number_value == (double)(json_int_t)value->number_value
                   ? json_integer((json_int_t)value->number_value)
                   : json_real(value->number_value);
    case VALUE_KIND(STRING):
        return text_to_json(arena, value->string_value);
    case VALUE_KIND(BOOL):
        return json_boolean(value->bool_value);
    case VALUE_KIND(STRUCT):
        return struct_to_json(arena, value->struct_value);
    case VALUE_KIND(LIST):
        list = json_array();
        for (size_t i = 0; i < value->list_value->n_values; i++)
            json_array_append_new(list, value_to_json(arena, value->list_value->values[i]));
        return list;
    default:
        return json_null();
    }
}

static json_t *struct_to_json(struct arena *arena, const Struct *fields)
{
    json_t *object = fields ? json_object() : NULL;
    for (size_t i = 0; fields && i < fields->n_fields; i++)
        json_object_set_new(object, arena_copy(arena, entry_key(fields->fields[i])).data,
                            value_to_json(arena, fields->fields[i]->value));
    return object;
}

static json_t *unless_zero(uint32_t number)
{
    return number ? json_integer(number) : NULL;
}

static const char *name_of(const ProtobufCEnumDescriptor *type, unsigned value)
{
    return value ? protobuf_c_enum_descriptor_get_value(type, (int)value)->name : NULL;
}

static json_t *status_to_json(struct arena *arena, const DescriptorStatus *status)
{
    const RateLimit *limit = status->current_limit;
    return json_pack(
        "{ss so* so* ss*}", "code", name_of(&ENVOY_TYPE(code), status->code), "currentLimit",
        limit ? json_pack("{so* so* ss*}", "name",
                          limit->name.len ? text_to_json(arena, limit->name) : NULL,
                          "requestsPerUnit", unless_zero(limit->requests_per_unit), "unit",
                          name_of(&ENVOY_TYPE(rate_limit__unit), limit->unit))
              : NULL,
        "limitRemaining", unless_zero(status->limit_remaining), "durationUntilReset",
        limit ? arena_printf(arena, "%lds", status->duration_until_reset->seconds) : NULL);
}

static json_t *headers_to_json(struct arena *arena, Pair *const *headers, size_t count)
{
    json_t *list = count ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list,
                              json_pack("{so so}", "key", text_to_json(arena, headers[i]->key),
                                        "value", text_to_json(arena, headers[i]->value)));
    return list;
}

static json_t *response_to_json(struct arena *arena, const RateLimitResponse *response)
{
    json_t *statuses = response->n_statuses ? json_array() : NULL;
    for (size_t i = 0; i < response->n_statuses; i++)
        json_array_append_new(statuses, status_to_json(arena, response->statuses[i]));
    size_t size = sodium_base64_encoded_len(response->raw_body.len, sodium_base64_VARIANT_ORIGINAL);
    return json_pack("{ss so* so* so* ss* so*}", "overallCode",
                     name_of(&ENVOY_TYPE(code), response->overall_code), "statuses", statuses,
                     "responseHeadersToAdd",
                     headers_to_json(arena, response->response_headers_to_add,
                                     response->n_response_headers_to_add),
                     "requestHeadersToAdd",
                     headers_to_json(arena, response->request_headers_to_add,
                                     response->n_request_headers_to_add),
                     "rawBody",
                     response->raw_body.len
                         ? sodium_bin2base64(arena_alloc(arena, size), size,
                                             response->raw_body.data, response->raw_body.len,
                                             sodium_base64_VARIANT_ORIGINAL)
                         : NULL,
                     "dynamicMetadata", struct_to_json(arena, response->dynamic_metadata));
}

static void finish(struct rpc *rpc)
{
    struct exchange *exchange = CONTAINER_OF(rpc, struct exchange, rpc);
    const RateLimitResponse *response = rpc->reply;
    if (rpc->code != RPC_OK) {
        exchange_respond(exchange, rpc->code == RPC_UNAUTHENTICATED ? 401 : 400,
                         "text/plain; charset=utf-8",
                         text_of(arena_printf(&rpc->arena, "%s\n", rpc->message)));
        return;
    }
    json_t *json = must(response_to_json(&rpc->arena, response));
    char *text = must(json_dumps(json, JSON_COMPACT));
    struct text body = arena_copy(&rpc->arena, text_of(text));
    free(text);
    json_decref(json);
    exchange_respond(exchange, response->overall_code == ENVOY_CODE(OK) ? 200 : 429,
                     "application/json", body);
}

/* A descriptor's hits_addend is a wrapper, which is written as its bare value. */
static void wrap_addends(json_t *request)
{
    static const char *const spellings[] = {"hitsAddend", "hits_addend"};
    json_t *descriptors = json_object_get(request, "descriptors");
    for (size_t i = 0; i < json_array_size(descriptors); i++) {
        json_t *descriptor = json_array_get(descriptors, i);
        for (size_t j = 0; j < COUNT_OF(spellings); j++) {
            json_t *addend = json_object_get(descriptor, spellings[j]);
            if (addend && !json_is_null(addend))
                json_object_set_new(descriptor, spellings[j], json_pack("{sO}", "value", addend));
        }
    }
}

static void decode_and_handle(struct exchange *exchange)
{
    struct rpc *rpc = &exchange->rpc;
    const char *problem;
    json_t *json = json_parse(&rpc->arena, buffer_text(&exchange->body), &problem);
    wrap_addends(json);
    rpc->request = json ? json_to_message(&rpc->arena, rpc->method->request, json, &problem) : NULL;
    json_decref(json);
    if (rpc->request)
        rpc->method->handle(rpc);
    else
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", problem);
}

void envoy_begin_json(struct exchange *exchange)
{
    exchange->rpc.finish = finish;
    exchange->handle = decode_and_handle;
}
