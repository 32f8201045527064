#include "envoy/descriptors.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/apply.h"
#include "decide/cells.h"
#include "ratelimit/lookup.h"
#include "ratelimit/metadata.h"

/* One descriptor. */
struct judged {
    struct lookup lookup;
    struct decision *decision; /* NULL if it has no counter */
    struct match *match;
    DescriptorStatus status;
    Envoy__Service__Ratelimit__V3__Duration until_reset;
};

struct judging {
    struct rpc *rpc;
    const RateLimitRequest *request;
    const struct policy *policy;
    struct judged *items;
    size_t unfinished;
    const char *failure;
};

static void add_headers(const struct judging *judging, const DescriptorStatus *status,
                        RateLimitResponse *response)
{
    struct arena *arena = &judging->rpc->arena;
    const uint64_t numbers[RATELIMIT_HEADERS] = {
        [HEADER_LIMIT] = status->current_limit->requests_per_unit,
        [HEADER_REMAINING] = status->limit_remaining,
        [HEADER_RESET] = (uint64_t)status->duration_until_reset->seconds,
    };
    for (size_t i = 0; i < RATELIMIT_HEADERS; i++) {
        struct buffer value = {.arena = arena};
        buffer_add_number(&value, numbers[i]);
        Pair *header = MESSAGE_ADD(arena, response, response_headers_to_add, ENVOY_TYPE(pair));
        header->key = to_wire(judging->policy->ratelimit->options.header_names[i]);
        header->value = to_wire(buffer_text(&value));
    }
}

static void describe_descriptor(struct arena *arena, const Descriptor *descriptor, Struct *fields)
{
    StructValue *entries = value_set_list(arena, struct_add(arena, fields, TEXT("entries")));
    for (size_t i = 0; i < descriptor->n_entries; i++) {
        struct buffer pair = {.arena = arena};
        buffer_add(&pair, from_wire(descriptor->entries[i]->key));
        buffer_add_char(&pair, '=');
        buffer_add(&pair, from_wire(descriptor->entries[i]->value));
        value_set_text(list_add(arena, entries), buffer_text(&pair));
    }
    const RateLimit *limit = descriptor->limit;
    const ProtobufCEnumValue *unit =
        limit
            ? protobuf_c_enum_descriptor_get_value(&ENVOY_TYPE(rate_limit__unit), (int)limit->unit)
            : NULL;
    if (unit)
        value_set_text(struct_add(arena, fields, TEXT("limit")),
                       text_of(limit->requests_per_unit
                                   ? arena_printf(arena, "requests_per_unit:%u unit:%s",
                                                  limit->requests_per_unit, unit->name)
                                   : arena_printf(arena, "unit:%s", unit->name)));
    if (descriptor->hits_addend)
        value_set_number(struct_add(arena, fields, TEXT("hitsAddend")),
                         (double)descriptor->hits_addend->value);
}

static Struct *metadata_of(const struct judging *judging)
{
    struct arena *arena = &judging->rpc->arena;
    const RateLimitRequest *request = judging->request;
    Struct *fields = message_new(arena, &ENVOY_TYPE(struct));
    Struct *passed = message_new(arena, &ENVOY_TYPE(struct));
    value_set_text(struct_add(arena, fields, TEXT("domain")), from_wire(request->domain));
    StructValue *list = value_set_list(arena, struct_add(arena, fields, TEXT("descriptors")));
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const struct judged *item = &judging->items[i];
        describe_descriptor(arena, request->descriptors[i],
                            value_set_struct(arena, list_add(arena, list)));
        if (item->decision && item->status.code == ENVOY_CODE(OK) && item->lookup.rule->metadata)
            struct_merge(arena, passed, item->lookup.rule->metadata);
    }
    if (request->hits_addend)
        value_set_number(struct_add(arena, fields, TEXT("hitsAddend")), request->hits_addend);
    if (passed->n_fields)
        *value_set_struct(arena, struct_add(arena, fields, TEXT("metadata"))) = *passed;
    return fields;
}

static bool is_unlimited(const struct judged *item)
{
    return item->lookup.rule && item->lookup.rule->limit.rate.is_unlimited;
}

static void report(struct judged *item, const Descriptor *descriptor)
{
    DescriptorStatus *status = &item->status;
    status->base.descriptor = &ENVOY_TYPE(descriptor_status);
    status->code = item->decision && item->match->state.exceeded && !item->lookup.rule->is_shadow
                       ? ENVOY_CODE(OVER_LIMIT)
                       : ENVOY_CODE(OK);
    status->limit_remaining = is_unlimited(item) ? UINT32_MAX : 0;
    if (!item->decision)
        return;
    status->current_limit =
        descriptor->limit ? descriptor->limit : (RateLimit *)&item->lookup.rule->reported;
    status->limit_remaining = (uint32_t)item->match->state.remaining;
    item->until_reset.base.descriptor = &ENVOY_TYPE(duration);
    uint64_t reset_ms = item->match->state.reset_ms;
    if (descriptor->limit)
        reset_ms = (reset_ms - 1) % ratelimit_rate(0, descriptor->limit->unit).period_ms + 1;
    item->until_reset.seconds = (int64_t)seconds_rounded_up(reset_ms);
    status->duration_until_reset = &item->until_reset;
}

static void answer(const struct judging *judging)
{
    const RateLimitRequest *request = judging->request;
    const struct ratelimit_options *options = &judging->policy->ratelimit->options;
    struct arena *arena = &judging->rpc->arena;
    RateLimitResponse *response = message_new(arena, &ENVOY_TYPE(rate_limit_response));
    response->n_statuses = request->n_descriptors;
    response->statuses = ARENA_NEW(arena, DescriptorStatus *, request->n_descriptors);
    const DescriptorStatus *nearest = NULL;
    bool is_over = false, has_quota = false, has_quota_left = false;
    for (size_t i = 0; i < request->n_descriptors; i++) {
        struct judged *item = &judging->items[i];
        const DescriptorStatus *status = response->statuses[i] = &item->status;
        report(item, request->descriptors[i]);
        bool is_quota = !is_unlimited(item) &&
                        (options->is_quota || (item->decision && item->lookup.rule->is_quota));
        bool refuses = status->code == ENVOY_CODE(OVER_LIMIT) && !is_quota;
        is_over |= refuses;
        has_quota |= is_quota;
        has_quota_left |= is_quota && status->code == ENVOY_CODE(OK);
        if (refuses || (item->decision && status->limit_remaining <
                                              (nearest ? nearest->limit_remaining : UINT32_MAX)))
            nearest = status;
    }
    is_over |= has_quota && !has_quota_left;
    response->overall_code =
        is_over && !options->is_shadow ? ENVOY_CODE(OVER_LIMIT) : ENVOY_CODE(OK);
    if (options->sends_headers && nearest)
        add_headers(judging, nearest, response);
    if (options->sends_metadata)
        response->dynamic_metadata = metadata_of(judging);
    rpc_reply(judging->rpc, response);
}

/* As with that server, a store that fails is an error, and Envoy's failure mode decides. */
static void count_down(struct judging *judging)
{
    if (--judging->unfinished)
        return;
    if (judging->failure)
        rpc_fail(judging->rpc, RPC_UNAVAILABLE, "%s", judging->failure);
    else
        answer(judging);
}

static void finish(struct decision *decision)
{
    struct judging *judging = decision->context;
    engine_observe(judging->rpc->engine, decision);
    if (decision->reply.outcome == OUTCOME(UNAVAILABLE))
        judging->failure = arena_copy(decision->arena, from_wire(decision->reply.reason)).data;
    count_down(judging);
}

/* That server names a counter by its window's start. So while a descriptor's own limit and a longer
 * rule for it have the same start, they count together. */
static struct rate own_rate(const RateLimit *limit, const struct rule *overridden, uint64_t wall_ms)
{
    struct rate rate = ratelimit_rate(limit->requests_per_unit, limit->unit);
    uint64_t rules_ms = overridden ? overridden->limit.rate.period_ms : 0;
    if (rules_ms > rate.period_ms && wall_ms % rules_ms == wall_ms % rate.period_ms)
        rate.period_ms = rules_ms;
    return rate;
}

static void prepare(struct judging *judging, const struct domain *domain, size_t index)
{
    static const Call no_call = {.omit_response = true};
    struct rpc *rpc = judging->rpc;
    const Descriptor *descriptor = judging->request->descriptors[index];
    struct judged *item = &judging->items[index];
    const struct lookup *lookup = &item->lookup;
    struct decision *decision = item->decision =
        rpc_new_decision(rpc, &no_call, ACTION_CONSUME, finish, judging);
    decision->policy = judging->policy;
    decision->now = store_now(decision->decider->session);
    decision->is_descriptor = true;

    decision->caller.kind = lookup->has_ip ? CALLER_ANONYMOUS : CALLER_AUTHENTICATED;
    decision->caller.holder = lookup->name;
    decision->caller.owner = lookup->owner;
    decision->caller.has_ip = lookup->has_ip;
    decision->caller.ip = lookup->ip;

    struct match *match = item->match = ARENA_NEW(&rpc->arena, struct match, 1);
    match->limit = &lookup->rule->limit;
    match->rate = descriptor->limit
                      ? own_rate(descriptor->limit, lookup->overridden, decision->now.wall_ms)
                      : match->limit->rate;
    match->cost = descriptor->hits_addend ? MIN(descriptor->hits_addend->value, MAX_USED)
                                          : MAX(judging->request->hits_addend, 1);
    match_make_cells_for(decision, match, domain->identity, lookup->subject,
                         arena_alloc(&rpc->arena, cells_per_match(decision->decider->session) *
                                                      sizeof(struct cell)));
}

/* Like that server's, this look ahead is not atomic with the charge. */
static void spare_those_that_fit(const struct judging *judging)
{
    struct store_session *session = judging->rpc->engine->decider.session;
    const struct judged *end = judging->items + judging->request->n_descriptors;
    bool is_any_over = false;
    for (const struct judged *item = judging->items; item < end; item++) {
        for (size_t i = 0; item->decision && i < item->match->cell_count; i++) {
            struct cell *cell = &item->match->cells[i];
            cell->state = session->store->methods->peek(session, cell, &judging->rpc->arena);
            cell->is_cramped = false;
        }
        if (item->decision)
            match_judge(item->decision, item->match);
        is_any_over |= item->decision && item->match->verdict != VERDICT_FITS;
    }
    for (const struct judged *item = judging->items; is_any_over && item < end; item++)
        if (item->decision && item->match->verdict == VERDICT_FITS)
            item->match->cost = 0;
}

/* False if it failed the RPC. `replaced` gets the names that the matched rules replace. */
static bool look_up_all(const struct judging *judging, const struct domain *domain,
                        struct map *replaced)
{
    size_t work = 0;
    for (size_t i = 0; i < judging->request->n_descriptors; i++) {
        const Descriptor *descriptor = judging->request->descriptors[i];
        if (descriptor->limit && !ratelimit_rate(0, descriptor->limit->unit).period_ms) {
            rpc_fail(judging->rpc, RPC_INVALID_ARGUMENT, "a descriptor's limit needs a unit");
            return false;
        }
        descriptor_look_up(&judging->rpc->arena, domain, descriptor, &judging->items[i].lookup,
                           &work);
        const struct rule *rule = judging->items[i].lookup.rule;
        for (size_t j = 0; rule && j < rule->replaced_count; j++, work++)
            map_put(replaced, &rule->replaces[j]);
        if (work > MAX_REQUEST_WORK) {
            rpc_fail(judging->rpc, RPC_RESOURCE_EXHAUSTED,
                     "descriptors: together they meet too many wildcards");
            return false;
        }
    }
    return true;
}

static void judge(struct rpc *rpc, const struct policy *policy, const struct domain *domain)
{
    const RateLimitRequest *request = rpc->request;
    struct judging *judging = ARENA_NEW(&rpc->arena, struct judging, 1);
    *judging = (struct judging){rpc, request, policy,
                                ARENA_NEW(&rpc->arena, struct judged, request->n_descriptors),
                                .unfinished = 1};
    struct map replaced = {.arena = &rpc->arena};
    if (domain && !look_up_all(judging, domain, &replaced))
        return;
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const struct rule *rule = judging->items[i].lookup.rule;
        if (rule && !rule->limit.rate.is_unlimited &&
            !map_find(&replaced, from_wire(rule->reported.name)))
            prepare(judging, domain, i);
    }
    if (policy->ratelimit->options.spares_others)
        spare_those_that_fit(judging);
    for (struct judged *item = judging->items; item < judging->items + request->n_descriptors;
         item++) {
        judging->unfinished += item->decision != NULL;
        if (item->decision)
            decision_start_matched(item->decision, item->match);
    }
    count_down(judging);
}

bool descriptors_take(struct rpc *rpc)
{
    const RateLimitRequest *request = rpc->request;
    const struct policy *policy = directory_policy(rpc->engine->service->directory);
    const struct domain *domain = ratelimit_find_domain(policy, from_wire(request->domain));
    if (!domain && policy->has_file && !rpc->is_only_trusted)
        return false;
    if (!domain && policy->has_file)
        rpc_fail(rpc, RPC_UNAUTHENTICATED,
                 "the domain %s is the policy's, for which this server needs a token",
                 quoted(&rpc->arena, from_wire(request->domain)));
    else if (!request->domain.len || !request->n_descriptors)
        rpc_fail(rpc, RPC_UNKNOWN, "the request needs a domain, and at least one descriptor");
    else if (request->n_descriptors > MAX_BATCH_CALLS)
        rpc_fail(rpc, RPC_RESOURCE_EXHAUSTED, "descriptors: more than %d", MAX_BATCH_CALLS);
    else if (engine_sheds(rpc->engine, 1))
        rpc_fail(rpc, RPC_UNAVAILABLE, OVERLOADED);
    else
        judge(rpc, policy, domain);
    return true;
}
