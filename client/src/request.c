/* From calls to their encoding. */
#include "request.h"

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* What one call with some attributes takes, as messages. */
#define USUAL_SPACE_BYTES 1024

typedef Ration__V1__Call__AttributesEntry AttributeEntry;
typedef Ration__V1__Call__CostEntry CostEntry;

/* Its address tells it from any attribute of the caller's. */
static const char host_name[] = ":host";

struct ration_attribute ration_host(const char *host)
{
    return (struct ration_attribute){host_name, host};
}

uint8_t *ration_bytes_extend(struct bytes *bytes, size_t size)
{
    if (bytes->capacity - bytes->size <= size) {
        size_t capacity = 2 * bytes->size + size + 1;
        uint8_t *larger = realloc(bytes->data, capacity);
        if (!larger)
            return NULL;
        bytes->data = larger;
        bytes->capacity = capacity;
    }
    bytes->size += size;
    return bytes->data + bytes->size - size;
}

bool ration_bytes_add(struct bytes *bytes, const void *data, size_t size)
{
    uint8_t *room = ration_bytes_extend(bytes, size);
    return room && memcpy(room, data, size);
}

void ration_request_insert(struct request_list *list, struct request *request)
{
    struct request *last = TAILQ_LAST(list, request_list), *later = NULL;
    if (last && last->sequence > request->sequence)
        for (later = TAILQ_FIRST(list); later->sequence < request->sequence;)
            later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, request, link);
    else
        TAILQ_INSERT_TAIL(list, request, link);
}

static char *text(const char *string)
{
    return (char *)(string ? string : protobuf_c_empty_string);
}

/* Everything that is carved out of the one allocation is a multiple of a pointer in size. */
static void *carve(char **space, size_t size)
{
    *space += size;
    return *space - size;
}

static size_t space_for(const struct ration_call *call)
{
    return sizeof(void *) + sizeof(Ration__V1__Call) +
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

static Ration__V1__Call *to_message(char **space, const struct ration_call *call)
{
    Ration__V1__Call *message = carve(space, sizeof *message);
    *message = (Ration__V1__Call){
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
    add_maps(space, call, message);
    return message;
}

static struct request *encode_request(const Ration__V1__StreamRequest *message)
{
    size_t size = ration__v1__stream_request__get_packed_size(message);
    struct request *request = malloc(sizeof *request + size);
    if (!request)
        return NULL;
    memset(request, 0, offsetof(struct request, reason) + 1);
    request->size = ration__v1__stream_request__pack(message, request->encoded);
    return request;
}

struct request *ration_request_create(enum ration_rpc rpc, const struct ration_call *calls,
                                      size_t count)
{
    _Alignas(void *) char usual_space[USUAL_SPACE_BYTES];
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += space_for(&calls[i]);
    char *start = size <= sizeof usual_space ? usual_space : malloc(size), *space = start;
    if (!start)
        return NULL;
    Ration__V1__StreamRequest message = RATION__V1__STREAM_REQUEST__INIT;
    message.n_calls = count;
    message.calls = (Ration__V1__Call **)carve(&space, count * sizeof(void *));
    for (size_t i = 0; i < count; i++)
        message.calls[i] = to_message(&space, &calls[i]);
    assert(space <= start + size);

    struct request *request = encode_request(&message);
    if (start != usual_space)
        free(start);
    if (request) {
        request->rpc = rpc;
        request->count = count;
        request->goes_alone = rpc == RATION_CONSUME_BATCH;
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
    Ration__V1__StreamRequest whole = RATION__V1__STREAM_REQUEST__INIT;
    whole.n_settlements = 1;
    whole.settlements = (Ration__V1__Settlement *[]){&message};
    struct request *request = encode_request(&whole);
    free(start);
    if (request)
        request->is_settlement = true;
    return request;
}
