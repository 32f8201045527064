#include "policy/reader.h"

#include "base/bounds.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "base/timestamp.h"
#include "policy/zone.h"

#include <stdlib.h>

#define USUAL_SLOT_MS (5 * MINUTE_MS)

struct limit_nodes {
    const struct node *rate, *algorithm, *burst, *per, *callers, *routes, *except, *when, *unless,
        *unit, *costs, *timezone, *shadow, *hidden, *headers, *concurrent, *settle_within,
        *stored_as;
    struct metering_nodes metering;
};

struct folded_name {
    struct text folded;
    struct text name;
};

struct named_zone {
    struct text name;
    const struct zone *zone;
};

static void read_algorithm(struct reader *reader, const struct limit_nodes *nodes,
                           struct limit *limit)
{
    static const struct algorithm *const choices[] = {&token_bucket, &fixed_window, &sliding_window,
                                                      &prepaid};
    const char *names[COUNT_OF(choices) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        names[i] = choices[i]->name;
    int index = read_choice(reader, nodes->algorithm, "algorithm", names, NULL);
    if (index >= 0)
        limit->algorithm = choices[index];
    else if (nodes->burst)
        limit->algorithm = &token_bucket;
    else
        limit->algorithm = limit->rate.calendar >= CALENDAR_MONTH ? &fixed_window : &sliding_window;
}

static void read_timezone(struct reader *reader, const struct node *node, struct limit *limit)
{
    struct text name;
    if (!read_text(reader, node, "a time zone such as Europe/Berlin", &name))
        return;
    if (limit->algorithm != &fixed_window)
        COMPLAIN(reader, node, "only a fixed window has a timezone; add `algorithm: fixed_window`");
    else if (limit->rate.period_ms && limit->rate.calendar == CALENDAR_NONE)
        COMPLAIN(
            reader, node,
            "a timezone needs a rate per day, week, month or year; other windows start from the "
            "Unix epoch");
    if (text_equal_folded(name, TEXT("UTC")) || problems_are_full(&reader->problems))
        return;

    struct named_zone *known = map_find(&reader->zones, name);
    if (!known) {
        known = ARENA_NEW(reader->scratch, struct named_zone, 1);
        *known = (struct named_zone){name, zone_load(reader->arena, name)};
        map_put(&reader->zones, known);
    }
    limit->rate.zone = known->zone;
    if (!known->zone)
        COMPLAIN(reader, node, "unknown timezone %s%s", quoted(reader->scratch, name),
                 zone_hint(reader->scratch, name));
}

static void read_numbers(struct reader *reader, const struct limit_nodes *nodes,
                         struct limit *limit)
{
    read_rate(reader, nodes->rate, &limit->rate);
    limit->rate.capacity = limit->rate.count;
    limit->declares_burst = read_amount(reader, nodes->burst, 1, MAX_AMOUNT, &limit->rate.capacity);
    read_algorithm(reader, nodes, limit);
    const char *problem = limit_check_rate(limit, &limit->rate, nodes->burst != NULL);
    if (limit->rate.is_concurrent)
        problem = "write this as `concurrent: N`, in place of `rate`";
    if (limit->algorithm == &prepaid)
        problem = "a balance has no rate or burst; `ration grant` adds to it";
    const struct node *culprit =
        nodes->burst && limit->algorithm != &token_bucket ? nodes->burst : nodes->rate;
    if (problem && culprit)
        COMPLAIN(reader, culprit, "%s", problem);
    read_timezone(reader, nodes->timezone, limit);

    limit->unit = TEXT(REQUESTS_UNIT);
    read_name(reader, nodes->unit, &limit->unit);
    limit->counts_requests = text_is(limit->unit, REQUESTS_UNIT);
    /* A unit of its own costs nothing by default, so this slip would switch the limit off. */
    if (!limit->counts_requests && (text_equal_folded(limit->unit, TEXT("request")) ||
                                    text_equal_folded(limit->unit, TEXT(REQUESTS_UNIT))))
        COMPLAIN(reader, nodes->unit, "write this unit as `" REQUESTS_UNIT "`, or leave it out");
    map_put(&reader->policy->units, &limit->unit);
}

static void read_settle_within(struct reader *reader, const struct limit_nodes *nodes,
                               struct limit *limit)
{
    uint64_t *length_ms = &limit->settle_within_ms;
    *length_ms = nodes->concurrent ? USUAL_SLOT_MS : 0;
    if (read_length(reader, nodes->settle_within, length_ms) &&
        (*length_ms < SECOND_MS || *length_ms > MAX_SETTLE_DAYS * DAY_MS))
        COMPLAIN(reader, nodes->settle_within, "`settle_within` must be from 1s to %dd",
                 MAX_SETTLE_DAYS);
    reader->policy->gives_receipts |= *length_ms > 0;
}

static void read_slots(struct reader *reader, const struct limit_nodes *nodes, struct limit *limit)
{
    const struct {
        const char *name;
        const struct node *node;
    } misfits[] = {{"rate", nodes->rate}, {"burst", nodes->burst}, {"algorithm", nodes->algorithm},
                   {"unit", nodes->unit}, {"costs", nodes->costs}, {"timezone", nodes->timezone}};
    for (size_t i = 0; i < COUNT_OF(misfits); i++)
        if (misfits[i].node)
            COMPLAIN(reader, misfits[i].node,
                     "`concurrent` counts requests in flight, and goes with no `%s`; put that in a "
                     "limit of its own",
                     misfits[i].name);
    read_concurrent(reader, nodes->concurrent, &limit->rate);
    limit->rate.capacity = limit->rate.count;
    limit->rate.period_ms = limit->settle_within_ms;
    limit->algorithm = &concurrency;
    limit->unit = TEXT(REQUESTS_UNIT);
}

/* False if one of its `routes` is wrong. */
static bool read_limit_routes(struct reader *reader, const struct limit_nodes *nodes,
                              struct limit *limit)
{
    const struct entry *entries;
    size_t count = read_list(reader, nodes->routes, &entries);

    for (size_t i = 0; i < count; i++) {
        const struct route *route = read_route(reader, entries[i].value, ROUTE_COVERED, limit);
        if (route)
            *ARENA_PUSH(reader->arena, limit->routes, limit->route_count) = route;
    }
    bool are_all_read = limit->route_count == count;
    read_routes(reader, nodes->except, ROUTE_EXCEPTED, limit);
    limit->has_exceptions = nodes->except;

    count = read_map(reader, nodes->costs, "`costs`", &entries);
    for (size_t i = 0; i < count; i++) {
        uint64_t cost = 0;
        read_amount(reader, entries[i].value, 0, MAX_AMOUNT, &cost);
        struct route *route = read_route(reader, entries[i].key, ROUTE_COST, limit);
        if (route)
            route->cost = cost;
    }
    return are_all_read;
}

/* Otherwise a client would get a fresh budget for each name that it makes up. */
static bool needs_hosts(struct reader *reader, const struct node *node)
{
    if (!reader->policy->hosts.count)
        COMPLAIN(reader, node,
                 "clients choose their host, so list those that count at the top level, such as "
                 "`hosts: [api.example.com]`");
    return !reader->policy->hosts.count;
}

static void check_part(struct reader *reader, const struct node *node, const struct part *part,
                       const struct limit *limit)
{
    if (part->kind == PER_ROUTE && !limit->route_count)
        COMPLAIN(reader, node,
                 "`per: route` counts by the entry of `routes` that matched, so the limit needs "
                 "`routes`");
    if (part->kind == PER_HOST)
        needs_hosts(reader, node);
    if (part->kind != PER_PATH)
        return;
    for (size_t i = 0; i < limit->route_count; i++)
        if (route_find_name(limit->routes[i], part->name) >= 0)
            return;
    COMPLAIN(reader, node,
             "none of this limit's `routes` has a segment named %s, such as /items/:NAME",
             quoted(reader->scratch, part->name));
}

static int compare_parts(const void *left, const void *right)
{
    const struct part *a = left;
    const struct part *b = right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : text_compare(a->name, b->name);
}

static void read_per(struct reader *reader, const struct node *node, bool has_good_routes,
                     struct limit *limit)
{
    static const enum scope scopes[] = {
        [PER_HOLDER] = SCOPE_HOLDER, [PER_KEY] = SCOPE_HOLDER,     [PER_ORG] = SCOPE_ORG,
        [PER_IP] = SCOPE_OPEN,       [PER_GLOBAL] = SCOPE_SHARED,  [PER_ROUTE] = SCOPE_SHARED,
        [PER_PATH] = SCOPE_OPEN,     [PER_ATTRIBUTE] = SCOPE_OPEN, [PER_HOST] = SCOPE_SHARED,
    };
    const struct entry *entries;
    size_t count = read_list(reader, node, &entries);
    if (count > MAX_ATTRIBUTES) {
        COMPLAIN(reader, node, "`per` has more than %d entries", MAX_ATTRIBUTES);
        count = 0;
    }
    limit->parts = ARENA_NEW(reader->arena, struct part, MAX(count, 1)); /* zeroed, per holder */
    limit->part_count = MAX(count, 1);
    limit->scope = count ? SCOPE_SHARED : SCOPE_HOLDER;
    for (size_t i = 0; i < count; i++) {
        struct part *part = &limit->parts[i];
        int kind = read_choice(reader, entries[i].value, "`per` value", part_names, &part->name);
        if (kind < 0)
            continue;
        part->kind = (enum part_kind)kind;
        if (has_good_routes)
            check_part(reader, entries[i].value, part, limit);
        limit->scope = MIN(limit->scope, scopes[kind]);
        limit->has_open_part |= kind == PER_KEY || scopes[kind] == SCOPE_OPEN;
    }
    qsort(limit->parts, limit->part_count, sizeof *limit->parts, compare_parts);
}

static void read_callers(struct reader *reader, const struct node *node, struct limit *limit)
{
    static const char *const kinds[] = {"authenticated", "invalid_key", "anonymous", NULL};
    const struct entry *entries;
    size_t count = read_list(reader, node, &entries);
    bool needs_holder = limit->scope <= SCOPE_ORG;
    limit->callers = needs_holder ? 1U << CALLER_AUTHENTICATED : 0;
    for (size_t i = 0; i < count; i++) {
        int kind = read_choice(reader, entries[i].value, "kind of caller", kinds, NULL);
        if (kind > CALLER_AUTHENTICATED && needs_holder)
            COMPLAIN(reader, entries[i].value,
                     "%s callers have no holder, key or org to count by; give the limit `per: ip`",
                     kinds[kind]);
        else if (kind >= 0)
            limit->callers |= 1U << kind;
    }
}

static void read_attribute_test(struct reader *reader, const struct node *node,
                                struct attribute_test *test)
{
    const struct entry *entries;
    size_t count = read_list(reader, node, &entries);
    for (size_t i = 0; i < count; i++) {
        struct text *value = ARENA_NEW(reader->arena, struct text, 1);
        if (!read_text(reader, entries[i].value, "a value", value))
            continue;
        *value = arena_copy(reader->arena, *value);
        test->takes_any |= text_is(*value, "*");
        map_put(&test->values, value);
    }
}

static void read_host_test(struct reader *reader, const struct node *node,
                           struct attribute_test *test)
{
    static const struct text any = TEXT_INIT("*");
    const struct entry *entries;
    size_t count = needs_hosts(reader, node) ? 0 : read_list(reader, node, &entries);
    test->values.arena = reader->arena;
    for (size_t i = 0; i < count; i++) {
        bool is_any = text_equal(entries[i].value->text, any);
        const struct text *host = is_any ? &any : read_host(reader, entries[i].value);
        test->takes_any |= is_any;
        if (host && !is_any && !map_find(&reader->policy->hosts, *host))
            COMPLAIN(reader, entries[i].value, "the host %s is not listed under `hosts`%s",
                     QUOTE(reader, entries[i].value),
                     suggestion_among(&reader->policy->hosts, *host, reader->scratch));
        if (host)
            map_put(&test->values, (void *)host);
    }
}

static const struct condition *read_condition(struct reader *reader, const struct node *node)
{
    static const char *const keys[] = {"ip", "attributes.", "host", NULL};
    const struct entry *entries;
    size_t count = read_map(reader, node, "a condition", &entries);
    if (!count)
        return NULL;
    struct condition *condition = ARENA_NEW(reader->arena, struct condition, 1);
    condition->attributes = ARENA_NEW(reader->arena, struct attribute_test, count);
    for (size_t i = 0; i < count; i++) {
        struct attribute_test *test = &condition->attributes[condition->attribute_count];
        int key = read_choice(reader, entries[i].key, "key", keys, &test->name);
        if (key == 0) {
            read_ranges(reader, entries[i].value, &condition->addresses);
        } else if (key == 1) {
            test->values.arena = reader->arena;
            read_attribute_test(reader, entries[i].value, test);
            condition->attribute_count++;
        } else if (key == 2) {
            read_host_test(reader, entries[i].value, &condition->hosts);
        }
    }
    return condition;
}

/* Stored counters are found by this, so what goes into it is part of the data format. */
static uint64_t identity_of(const struct limit *limit)
{
    uint64_t hash = hash_text(limit->stored_name, 0);
    hash = hash_text(text_of(limit->algorithm->name), hash);
    hash = hash_text(limit->unit, hash);
    for (size_t i = 0; i < limit->part_count; i++)
        hash = hash_text(limit->parts[i].name, hash + limit->parts[i].kind + 1);
    return hash;
}

static void read_limit_name(struct reader *reader, const struct node *key, struct limit *limit)
{
    limit->name = arena_copy(reader->arena, key->text);
    if (!limit->name.size || limit->name.size > MAX_LIMIT_NAME_BYTES ||
        !text_is_printable_ascii(limit->name))
        COMPLAIN(
            reader, key,
            "a limit's name goes into headers, so it must be 1 to %d printable ASCII characters",
            MAX_LIMIT_NAME_BYTES);
    /* The RateLimit header's draft has clients compare its names so. */
    struct folded_name *folded = ARENA_NEW(reader->scratch, struct folded_name, 1);
    *folded = (struct folded_name){arena_lower(reader->scratch, limit->name), limit->name};
    const struct folded_name *twin = map_put(&reader->folded_limit_names, folded);
    if (twin)
        COMPLAIN(
            reader, key,
            "the limits %s and %s differ only in letter case, which clients ignore; rename one",
            quoted(reader->scratch, twin->name), QUOTE(reader, key));
    /* For printable ASCII, a structured-field string is escaped just as a JSON one is. */
    struct buffer header_name = {.arena = reader->arena};
    buffer_add_char(&header_name, '"');
    escape_json(&header_name, limit->name);
    buffer_add_char(&header_name, '"');
    limit->header_name = buffer_text(&header_name);
}

static void read_stored_as(struct reader *reader, const struct node *node, struct limit *limit)
{
    limit->stored_name = limit->name;
    if (node && read_name(reader, node, &limit->stored_name) &&
        !text_equal(limit->stored_name, limit->name) &&
        map_put(&reader->policy->renamed_limits, &limit->stored_name))
        COMPLAIN(reader, node, "another limit is stored as %s already", QUOTE(reader, node));
}

static void check_balance(struct reader *reader, const struct entry *entry,
                          const struct limit_nodes *nodes, const struct limit *limit)
{
    enum part_kind kind = limit->parts[0].kind;
    if (limit->part_count > 1 || (kind != PER_HOLDER && kind != PER_ORG))
        COMPLAIN(reader, nodes->per,
                 "a balance is granted to an account, so its `per` is holder or org");
    if (text_is(limit->name, OVERAGE_REFUSE) || text_is(limit->name, OVERAGE_ALLOW))
        COMPLAIN(reader, entry->key,
                 "`overage` could not name this balance; call it something else");
}

static void read_limit_fields(struct reader *reader, const struct node *node,
                              struct limit_nodes *nodes)
{
    const struct field fields[] = {
        {"rate", &nodes->rate},
        {"concurrent", &nodes->concurrent},
        {"settle_within", &nodes->settle_within},
        {"algorithm", &nodes->algorithm},
        {"burst", &nodes->burst},
        {"per", &nodes->per},
        {"callers", &nodes->callers},
        {"routes", &nodes->routes},
        {"except", &nodes->except},
        {"when", &nodes->when},
        {"unless", &nodes->unless},
        {"unit", &nodes->unit},
        {"costs", &nodes->costs},
        {"timezone", &nodes->timezone},
        {"shadow", &nodes->shadow},
        {"hidden", &nodes->hidden},
        {"headers", &nodes->headers},
        {"anchor", &nodes->metering.anchor},
        {"overage", &nodes->metering.overage},
        {"record", &nodes->metering.record},
        {"notify", &nodes->metering.notify},
        {"ban", &nodes->metering.ban},
        {"stored_as", &nodes->stored_as},
        {0},
    };
    if (node->kind == NODE_TEXT)
        nodes->rate = node;
    else
        read_fields(reader, node, "a limit", fields);
}

static void read_limit(struct reader *reader, const struct entry *entry, struct limit *limit)
{
    read_limit_name(reader, entry->key, limit);
    struct limit_nodes nodes = {0};
    read_limit_fields(reader, entry->value, &nodes);
    read_stored_as(reader, nodes.stored_as, limit);
    read_settle_within(reader, &nodes, limit);
    (nodes.concurrent ? read_slots : read_numbers)(reader, &nodes, limit);
    if (!nodes.rate && !nodes.concurrent && limit->algorithm != &prepaid)
        COMPLAIN(reader, entry->key,
                 "the limit %s needs a `rate`, such as 120/minute, or `concurrent`",
                 QUOTE(reader, entry->key));
    bool has_good_routes = read_limit_routes(reader, &nodes, limit);
    read_per(reader, nodes.per, has_good_routes, limit);
    read_callers(reader, nodes.callers, limit);
    limit->when = read_condition(reader, nodes.when);
    limit->unless = read_condition(reader, nodes.unless);
    read_bool(reader, nodes.shadow, &limit->is_shadow);
    limit->is_hidden = limit->part_count == 1 && limit->parts[0].kind == PER_GLOBAL;
    read_bool(reader, nodes.hidden, &limit->is_hidden);
    read_extra_headers(reader, nodes.headers, limit);
    read_metering(reader, &nodes.metering, limit);
    if (limit->algorithm == &prepaid)
        check_balance(reader, entry, &nodes, limit);
    limit->identity = identity_of(limit);
    limit->identity_key = (struct text){(const char *)&limit->identity, sizeof limit->identity};
}

void read_limits(struct reader *reader, const struct node *node)
{
    struct policy *policy = reader->policy;
    const struct entry *entries;
    policy->limit_count = read_map(reader, node, "`limits`", &entries);
    if (policy->limit_count > MAX_LIMITS) {
        COMPLAIN(reader, entries[MAX_LIMITS].key, "the policy has more than %d limits", MAX_LIMITS);
        policy->limit_count = MAX_LIMITS;
    }
    policy->limits_by_identity.arena = policy->renamed_limits.arena = reader->arena;
    policy->limits = ARENA_NEW(reader->arena, struct limit, policy->limit_count);
    for (size_t i = 0; i < policy->limit_count; i++) {
        struct limit *limit = &policy->limits[i];
        limit->index = i;
        read_limit(reader, &entries[i], limit);
        map_put(&policy->limits_by_name, limit);
        map_put(&policy->limits_by_identity, &limit->identity_key);
        if (limit->algorithm == &prepaid && !policy->first_balance)
            policy->first_balance = limit;
        if (!limit->route_count)
            *ARENA_PUSH(reader->arena, policy->unrouted_limits, policy->unrouted_count) = limit;
    }
    for (size_t i = 0; i < policy->limit_count; i++)
        if (map_find(&policy->renamed_limits, policy->limits[i].name))
            COMPLAIN(reader, entries[i].key,
                     "another limit is stored as %s, so this one needs another name",
                     QUOTE(reader, entries[i].key));
}
