/* envoy.service.ratelimit.v3.RateLimitService: a request's descriptors, merged into one call. */
#include "envoy/envoy.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/response.h"
#include "envoy/descriptors.h"
#include "gateway/logged_caller.h"
#include "gateway/relayed.h"
#include "gateway/request_end.h"
#include "ratelimit/metadata.h"
#include "wire/field.h"

/* Its value has a line for each header of the request. */
#define HEADERS_ENTRY "ration.headers"
/* A request with the first is no call, but the end of one. */
#define RECEIPT_ENTRY "ration.receipt"
#define COST_ENTRY "ration.cost"
/* Envoy's default. The service cannot choose another. */
#define REFUSAL_STATUS 429

/* A request may hold a refund beside its main call. They share its arena, so both end first. */
struct asking {
    struct rpc *rpc;
    const struct policy *policy;
    struct forwarded request;
    const struct decision *decision;
    struct relayed relayed;
    size_t unfinished;
};

static struct text entry_value(const Descriptor *descriptor, const char *key)
{
    for (size_t i = 0; i < descriptor->n_entries; i++)
        if (text_is(from_wire(descriptor->entries[i]->key), key))
            return from_wire(descriptor->entries[i]->value);
    return (struct text){0};
}

static struct text unit_of(const Descriptor *descriptor)
{
    return text_or(entry_value(descriptor, "unit"), TEXT(REQUESTS_UNIT));
}

static const ProtobufCFieldDescriptor *call_field(struct text name)
{
    const ProtobufCMessageDescriptor *descriptor = &ration__v1__call__descriptor;
    for (unsigned i = 0; i < descriptor->n_fields; i++)
        if (descriptor->fields[i].label != PROTOBUF_C_LABEL_REPEATED &&
            text_is(name, descriptor->fields[i].name))
            return &descriptor->fields[i];
    return NULL;
}

static void read_headers(struct arena *arena, struct text lines, struct headers *headers)
{
    while (lines.size) {
        struct text value = text_take_until(&lines, '\n');
        struct text name = text_take_until(&value, ':');
        headers_add(arena, headers, name, value);
    }
}

static bool set_number(const ProtobufCFieldDescriptor *field, struct text value, void *member)
{
    if (field->type == PROTOBUF_C_TYPE_UINT64)
        return text_to_number(value, member);
    uint64_t number;
    if (field->type != PROTOBUF_C_TYPE_UINT32 || !text_to_number(value, &number) ||
        number > UINT32_MAX)
        return false;
    *(uint32_t *)member = (uint32_t)number;
    return true;
}

static const char *read_entry(struct asking *asking, struct text key, struct text value, Call *call)
{
    struct arena *arena = &asking->rpc->arena;
    if (text_is(key, HEADERS_ENTRY)) {
        read_headers(arena, value, &asking->request.headers);
        return NULL;
    }
    if (text_is(key, "host")) /* and the attribute, which may have several values */
        call->host = to_wire(value);
    const ProtobufCFieldDescriptor *field =
        text_is(key, "host") ? NULL : call_field(text_is(key, "remote_address") ? TEXT("ip") : key);
    if (!field) {
        if (!text_equal(call_attribute(call, key), value) && call->n_attributes <= MAX_ATTRIBUTES)
            call_add_attribute(arena, call, key, value);
        return NULL;
    }
    void *member = field_value(call, field);
    if (member == &call->api_key) {
        /* It may be a whole Authorization header, and one of another scheme holds no key. */
        call_add_basic_key(arena, &asking->policy->forward_auth, call, value);
        call_add_key(call, text_has(value, ' ') ? bearer_token(value) : value);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)member |=
            value.size && !text_equal_folded(value, TEXT("false")) && !text_is(value, "0");
    } else if (field->type != PROTOBUF_C_TYPE_BYTES) {
        if (!set_number(field, value, member))
            return arena_printf(arena, "%s: not a whole number that fits it", field->name);
    } else if (value.size) {
        ProtobufCBinaryData *text = member;
        if (text->len && !text_equal(from_wire(*text), value))
            return arena_printf(arena, "%s: two descriptors give it different values", field->name);
        *text = to_wire(value);
    }
    return NULL;
}

static const char *read_entries(struct asking *asking, const RateLimitRequest *request, Call *call)
{
    struct arena *arena = &asking->rpc->arena;
    if (request->n_descriptors > MAX_DESCRIPTORS)
        return arena_printf(arena, "descriptors: more than %d", MAX_DESCRIPTORS);
    const char *problem = NULL;
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const Descriptor *descriptor = request->descriptors[i];
        for (size_t j = 0; !problem && j < descriptor->n_entries; j++)
            problem = read_entry(asking, from_wire(descriptor->entries[j]->key),
                                 from_wire(descriptor->entries[j]->value), call);
    }
    if (request->domain.len)
        call_add_attribute(arena, call, TEXT("domain"), from_wire(request->domain));
    struct forwarded *forwarded = &asking->request;
    forwarded->method = from_wire(call->method);
    forwarded->host = from_wire(call->host);
    forwarded->path = from_wire(call->path);
    forwarded->source = from_wire(call->ip);
    if (!call->request_id.len) /* Envoy's own, which the back end gets too */
        call->request_id = to_wire(headers_find(&forwarded->headers, TEXT("X-Request-Id")));
    return problem ? problem : forwarded_read(arena, asking->policy, forwarded, call);
}

/* Descriptors describe the same request, so a unit costs the most that any of them says. */
static void raise_cost(struct arena *arena, Call *call, struct text unit, uint64_t amount)
{
    uint64_t *cost = (uint64_t *)call_cost(call, unit);
    if (cost)
        *cost = MAX(*cost, amount);
    else
        call_add_cost(arena, call, unit, amount);
}

static void read_costs(struct arena *arena, const RateLimitRequest *request, bool is_negative,
                       Call *call)
{
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const Descriptor *descriptor = request->descriptors[i];
        if (descriptor->hits_addend && !descriptor->is_negative_hits == !is_negative)
            raise_cost(arena, call, unit_of(descriptor), descriptor->hits_addend->value);
    }
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const Descriptor *descriptor = request->descriptors[i];
        struct text unit = unit_of(descriptor);
        /* Envoy says one request when it was told nothing, so the policy's `costs` decide. */
        bool says_nothing = request->hits_addend <= 1 && text_is(unit, REQUESTS_UNIT) &&
                            !is_negative && !call_cost(call, unit);
        if (!descriptor->hits_addend && !descriptor->is_negative_hits == !is_negative &&
            !says_nothing)
            raise_cost(arena, call, unit, MAX(request->hits_addend, 1));
    }
}

/* What the descriptors that are not negative ask for. */
static enum action action_of(const RateLimitRequest *request)
{
    bool only_checks = request->n_descriptors > 0;
    bool only_refunds = request->n_descriptors > 0;
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const Descriptor *descriptor = request->descriptors[i];
        if (!descriptor->is_negative_hits && text_is(entry_value(descriptor, "ration"), "charge"))
            return ACTION_CHARGE;
        only_refunds &= descriptor->is_negative_hits != 0;
        only_checks &= descriptor->is_negative_hits ||
                       (descriptor->hits_addend && !descriptor->hits_addend->value);
    }
    if (only_refunds)
        return ACTION_REFUND;
    return only_checks ? ACTION_CHECK : ACTION_CONSUME;
}

static uint32_t narrowed(uint64_t number)
{
    return (uint32_t)MIN(number, UINT32_MAX);
}

static void describe_limit(struct arena *arena, const struct match *match, DescriptorStatus *status)
{
    status->current_limit = message_new(arena, &ENVOY_TYPE(rate_limit));
    status->current_limit->name = match->state.name;
    status->current_limit->requests_per_unit = narrowed(match->rate.count);
    status->current_limit->unit = match->rate.calendar == CALENDAR_MONTH  ? ENVOY_UNIT(MONTH)
                                  : match->rate.calendar == CALENDAR_YEAR ? ENVOY_UNIT(YEAR)
                                                                          : ENVOY_UNIT(UNKNOWN);
    for (unsigned unit = ENVOY_UNIT(SECOND); unit <= ENVOY_UNIT(WEEK); unit++)
        if (ratelimit_rate(0, unit).period_ms == match->rate.period_ms &&
            !match->rate.is_concurrent && unit != ENVOY_UNIT(MONTH) && unit != ENVOY_UNIT(YEAR))
            status->current_limit->unit = unit;
    status->limit_remaining = narrowed(match->state.remaining);
    status->duration_until_reset = message_new(arena, &ENVOY_TYPE(duration));
    status->duration_until_reset->seconds = (int64_t)seconds_rounded_up(match->state.reset_ms);
}

static bool is_unit_exceeded(const struct decision *decision, struct text unit)
{
    for (size_t i = 0; decision->refuser && i < decision->match_count; i++) {
        const struct match *match = &decision->matches[i];
        if (match->state.exceeded && !match->state.shadow && text_equal(match->limit->unit, unit))
            return true;
    }
    return false;
}

/* Each descriptor reports on the limits that count its unit. */
static DescriptorStatus **statuses_of(const struct decision *decision,
                                      const RateLimitRequest *request)
{
    bool has_culprit = false;
    for (size_t i = 0; i < request->n_descriptors; i++)
        has_culprit |= is_unit_exceeded(decision, unit_of(request->descriptors[i]));
    DescriptorStatus **statuses =
        ARENA_NEW(decision->arena, DescriptorStatus *, request->n_descriptors);
    for (size_t i = 0; i < request->n_descriptors; i++) {
        struct text unit = unit_of(request->descriptors[i]);
        bool is_over = has_culprit ? is_unit_exceeded(decision, unit)
                                   : decision->reply.outcome != OUTCOME(ALLOWED);
        statuses[i] = message_new(decision->arena, &ENVOY_TYPE(descriptor_status));
        statuses[i]->code = is_over ? ENVOY_CODE(OVER_LIMIT) : ENVOY_CODE(OK);
        const struct match *match = decision->is_repeat ? NULL : response_governing(decision, unit);
        if (match)
            describe_limit(decision->arena, match, statuses[i]);
    }
    return statuses;
}

/* For the snippet: the caller to log, and the headers to put in place of the back end's. */
static Struct *metadata_of(const struct asking *asking)
{
    struct arena *arena = &asking->rpc->arena;
    const struct headers *headers = &asking->relayed.for_client;
    Struct *metadata = message_new(arena, &ENVOY_TYPE(struct));
    value_set_text(struct_add(arena, metadata, TEXT("caller")),
                   logged_caller_format(asking->decision));
    for (size_t i = 0; asking->decision->reply.outcome == OUTCOME(ALLOWED) && i < headers->count;
         i++)
        if (!text_is(headers->items[i].name, EXPOSED_HEADERS))
            value_set_text(struct_add(arena, metadata, headers->items[i].name),
                           headers->items[i].value);
    return metadata;
}

static void answer(const struct asking *asking)
{
    struct rpc *rpc = asking->rpc;
    const RateLimitRequest *request = rpc->request;
    const struct headers *headers = &asking->relayed.for_client;
    RateLimitResponse *response = message_new(&rpc->arena, &ENVOY_TYPE(rate_limit_response));
    response->overall_code = asking->decision->reply.outcome == OUTCOME(ALLOWED)
                                 ? ENVOY_CODE(OK)
                                 : ENVOY_CODE(OVER_LIMIT);
    response->raw_body = to_wire(asking->relayed.body);
    if (request) {
        response->statuses = statuses_of(asking->decision, request);
        response->n_statuses = request->n_descriptors;
    }
    for (size_t i = 0; i < headers->count; i++) {
        Pair *header =
            MESSAGE_ADD(&rpc->arena, response, response_headers_to_add, ENVOY_TYPE(pair));
        header->key = to_wire(headers->items[i].name);
        header->value = to_wire(headers->items[i].value);
    }
    if (asking->decision->reply.receipt.len) {
        Pair *header = MESSAGE_ADD(&rpc->arena, response, request_headers_to_add, ENVOY_TYPE(pair));
        header->key = to_wire(TEXT(RECEIPT_HEADER));
        header->value = asking->decision->reply.receipt;
    }
    if (asking->request.headers.count)
        response->dynamic_metadata = metadata_of(asking);
    rpc_reply(rpc, response);
}

static void finish(struct decision *decision)
{
    struct asking *asking = decision->context;
    struct relayed relayed = relayed_make(asking->rpc->engine, decision, &asking->request);
    if (decision == asking->decision)
        asking->relayed = relayed;
    if (--asking->unfinished == 0)
        answer(asking);
}

static struct decision *new_decision(struct asking *asking, const Call *call, enum action action)
{
    struct decision *decision = rpc_new_decision(asking->rpc, call, action, finish, asking);
    decision->has_many_values = true;
    decision->is_preflight = asking->request.is_preflight;
    decision->refusal_status = REFUSAL_STATUS;
    return decision;
}

static void ask(struct asking *asking, const Call *refund, const Call *call, enum action action,
                const char *problem)
{
    struct decision *decision = new_decision(asking, call, action);
    asking->decision = decision;
    asking->unfinished = refund ? 2 : 1;
    if (refund)
        decision_start(new_decision(asking, refund, ACTION_REFUND), NULL);
    decision_start(decision, problem);
}

static struct asking *new_asking(struct rpc *rpc)
{
    struct asking *asking = ARENA_NEW(&rpc->arena, struct asking, 1);
    asking->rpc = rpc;
    asking->policy = directory_policy(rpc->engine->service->directory);
    return asking;
}

void envoy_refuse_rate_limit(struct rpc *rpc, const char *problem)
{
    if (rpc->is_only_trusted || !directory_policy(rpc->engine->service->directory)->has_file)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", problem);
    else
        ask(new_asking(rpc), NULL, message_new(&rpc->arena, &ration__v1__call__descriptor),
            ACTION_CONSUME, problem);
}

static void answer_end(struct rpc *rpc, const Settled *reply)
{
    (void)reply;
    RateLimitResponse *response = message_new(&rpc->arena, &ENVOY_TYPE(rate_limit_response));
    response->overall_code = ENVOY_CODE(OK);
    rpc_reply(rpc, response);
}

static bool ends_request(struct rpc *rpc, const RateLimitRequest *request)
{
    struct text receipt =
        request->n_descriptors ? entry_value(request->descriptors[0], RECEIPT_ENTRY) : TEXT("");
    if (receipt.size)
        rpc_settle(rpc,
                   request_end_read(&rpc->arena, receipt,
                                    entry_value(request->descriptors[0], COST_ENTRY)),
                   answer_end);
    return receipt.size;
}

void envoy_should_rate_limit(struct rpc *rpc)
{
    struct arena *arena = &rpc->arena;
    const RateLimitRequest *request = rpc->request;
    if (descriptors_take(rpc) || ends_request(rpc, request))
        return;
    struct asking *asking = new_asking(rpc);
    Call *call = message_new(arena, &ration__v1__call__descriptor);
    const char *problem = read_entries(asking, request, call);
    if (problem) {
        ask(asking, NULL, message_new(arena, &ration__v1__call__descriptor), ACTION_CONSUME,
            problem);
        return;
    }
    Call *refund = memcpy(arena_alloc(arena, sizeof *call), call, sizeof *call);
    refund->n_cost = 0; /* what a mapped header gave */
    read_costs(arena, request, true, refund);
    read_costs(arena, request, false, call);
    enum action action = action_of(request);
    if (action == ACTION_REFUND)
        ask(asking, NULL, refund, action, NULL);
    else
        ask(asking, refund->n_cost ? refund : NULL, call, action, NULL);
}
