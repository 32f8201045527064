/* From calls to a gRPC frame. */
#include "request.h"

#include <ration/v1/ration.pb-c.h>

#include <assert.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define KEY_DIGITS 32

typedef Ration__V1__Call__AttributesEntry AttributeEntry;
typedef Ration__V1__Call__CostEntry CostEntry;

struct wire_call {
    Ration__V1__Call message;
    char key[KEY_DIGITS + 1];
};

/* Its address tells it from any attribute of the caller's. */
static const char host_name[] = ":host";

struct ration_attribute ration_host(const char *host)
{
    return (struct ration_attribute){host_name, host};
}

bool ration_bytes_add(struct bytes *bytes, const void *data, size_t size)
{
    if (!size)
        return true;
    if (bytes->capacity - bytes->size < size) {
        size_t capacity = 2 * bytes->size + size;
        uint8_t *larger = realloc(bytes->data, capacity);
        if (!larger)
            return false;
        bytes->data = larger;
        bytes->capacity = capacity;
    }
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
    return true;
}

static char *text(const char *string)
{
    return (char *)(string ? string : protobuf_c_empty_string);
}

static void make_key(struct key_maker *keys, char key[KEY_DIGITS + 1])
{
    uint64_t words[] = {keys->random[0], keys->random[1] + keys->count++};
    for (size_t i = 0; i < KEY_DIGITS; i++)
        key[i] = "0123456789abcdef"[words[i / 16] >> i % 16 * 4 & 15];
    key[KEY_DIGITS] = '\0';
}

/* Everything that is carved out of the one allocation is a multiple of a pointer in size. */
static void *carve(char **space, size_t size)
{
    *space += size;
    return *space - size;
}

static size_t space_for(const struct ration_call *call)
{
    return sizeof(void *) + sizeof(struct wire_call) +
           call->attribute_count * (sizeof(void *) + sizeof(AttributeEntry)) +
           call->cost_count * (sizeof(void *) + sizeof(CostEntry));
}

static void add_maps(char **space, const struct ration_call *call, Ration__V1__Call *message)
{
    message->attributes = (AttributeEntry **)carve(space, call->attribute_count * sizeof(void *));
    for (size_t i = 0; i < call->attribute_count; i++) {
        if (call->attributes[i].name == host_name) {
            message->host = text(call->attributes[i].value);
            continue;
        }
        AttributeEntry *entry = message->attributes[message->n_attributes++] =
            carve(space, sizeof *entry);
        ration__v1__call__attributes_entry__init(entry);
        entry->key = text(call->attributes[i].name);
        entry->value = text(call->attributes[i].value);
    }
    message->n_cost = call->cost_count;
    message->cost = (CostEntry **)carve(space, call->cost_count * sizeof(void *));
    for (size_t i = 0; i < call->cost_count; i++) {
        CostEntry *entry = message->cost[i] = carve(space, sizeof *entry);
        ration__v1__call__cost_entry__init(entry);
        entry->key = text(call->costs[i].unit);
        entry->value = call->costs[i].amount;
    }
}

static Ration__V1__Call *to_message(char **space, const struct ration_call *call,
                                    struct key_maker *keys)
{
    struct wire_call *wire = carve(space, sizeof *wire);
    wire->message = (Ration__V1__Call){
        .base = PROTOBUF_C_MESSAGE_INIT(&ration__v1__call__descriptor),
        .api_key = text(call->api_key),
        .holder = text(call->holder),
        .key_id = text(call->key_id),
        .org = text(call->org),
        .plan = text(call->plan),
        .subscription = text(call->subscription),
        .invalid_key = call->invalid_key,
        .ip = text(call->ip),
        .method = text(call->method),
        .path = text(call->path),
        .host = text(NULL),
        .request_id = text(call->request_id),
        .idempotency_key = text(call->idempotency_key),
        .omit_response = call->omit_response,
        .charged_at_ms = call->charged_at_ms,
    };
    if (keys && !*wire->message.idempotency_key) {
        make_key(keys, wire->key);
        wire->message.idempotency_key = wire->key;
        wire->message.retry_within_ms = keys->retry_within_ms;
    }
    add_maps(space, call, &wire->message);
    return &wire->message;
}

static struct request *frame_request(const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    struct request *request = malloc(sizeof *request + FRAME_PREFIX_BYTES + size);
    if (!request)
        return NULL;
    *request = (struct request){.frame_size = FRAME_PREFIX_BYTES + size};
    request->frame[0] = 0;
    memcpy(request->frame + 1, &(uint32_t){htobe32((uint32_t)size)}, sizeof(uint32_t));
    protobuf_c_message_pack(message, request->frame + FRAME_PREFIX_BYTES);
    return request;
}

struct request *ration_request_create(enum ration_rpc rpc, const struct ration_call *calls,
                                      size_t count, struct key_maker *keys)
{
    size_t size = sizeof(void *);
    for (size_t i = 0; i < count; i++)
        size += space_for(&calls[i]);
    char *start = malloc(size);
    if (!start)
        return NULL;
    char *space = start;
    Ration__V1__CallBatch batch = RATION__V1__CALL_BATCH__INIT;
    batch.n_calls = count;
    batch.calls = (Ration__V1__Call **)carve(&space, count * sizeof(void *));
    for (size_t i = 0; i < count; i++)
        batch.calls[i] = to_message(&space, &calls[i], rpc == RATION_CHECK ? NULL : keys);
    assert(space <= start + size);

    struct request *request =
        frame_request(rpc == RATION_CONSUME_BATCH || !count ? &batch.base : &batch.calls[0]->base);
    free(start);
    if (request) {
        request->rpc = rpc;
        request->count = count;
    }
    return request;
}

struct request *ration_request_create_settlement(const struct ration_settlement *settlement)
{
    typedef Ration__V1__Settlement__CostEntry Total;
    size_t count = settlement->cost_count;
    char *start = calloc(count + 1, sizeof(void *) + sizeof(Total)), *space = start;
    if (!start)
        return NULL;
    Ration__V1__Settlement message = {PROTOBUF_C_MESSAGE_INIT(&ration__v1__settlement__descriptor),
                                      text(settlement->receipt),
                                      count,
                                      (Total **)carve(&space, count * sizeof(void *)),
                                      settlement->keep_open,
                                      settlement->release};
    for (size_t i = 0; i < count; i++) {
        Total *total = message.cost[i] = carve(&space, sizeof *total);
        ration__v1__settlement__cost_entry__init(total);
        total->key = text(settlement->costs[i].unit);
        total->value = settlement->costs[i].amount;
    }
    struct request *request = frame_request(&message.base);
    free(start);
    if (request)
        request->is_settlement = true;
    return request;
}

void ration_request_free(struct request *request)
{
    free(request->reply.data);
    free(request);
}
