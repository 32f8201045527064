#include "decide/match.h"

#include "base/memory.h"
#include "decide/meter.h"

#define USUAL_MATCHES 8

/* The hits of one limit's routes. They are adjacent, since routes are numbered limit by limit. */
struct own_hits {
    const struct route_hit *first;
    const struct route_hit *end;
};

static const struct route_hit *find_hit(struct own_hits hits, enum route_role role,
                                        const struct segments *reading)
{
    for (const struct route_hit *hit = hits.first; hit != hits.end; hit++)
        if (hit->route->role == role && (!reading || hit->reading == reading))
            return hit;
    return NULL;
}

static bool accepts(const struct attribute_test *test, struct text value)
{
    return (test->takes_any && value.size) || map_find(&test->values, value);
}

/* Envoy's descriptors can give an attribute several values, and none may hide another. */
static bool passes(const struct attribute_test *test, const struct decision *decision)
{
    const Call *call = decision->call;
    struct text value = caller_attribute(&decision->caller, call, test->name);
    bool has_more =
        decision->has_many_values && value.data == call_attribute(call, test->name).data;
    for (size_t i = 0; has_more && i < call->n_attributes; i++)
        if (text_equal(from_wire(call->attributes[i]->key), test->name) &&
            accepts(test, from_wire(call->attributes[i]->value)))
            return true;
    return accepts(test, value);
}

static bool holds(const struct condition *condition, const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    if (condition->addresses.count &&
        !(caller->has_ip && address_is_in(&caller->ip, &condition->addresses)))
        return false;
    if (condition->hosts.values.count && !accepts(&condition->hosts, decision->host))
        return false;
    for (size_t i = 0; i < condition->attribute_count; i++) {
        const struct attribute_test *test = &condition->attributes[i];
        if (!passes(test, decision))
            return false;
    }
    return true;
}

void match_find_numbers(const struct decision *decision, struct match *match)
{
    terms_numbers(&decision->caller.terms, match->limit, decision->now.wall_ms, &match->numbers,
                  &match->rate);
}

static uint64_t listed_cost(const struct decision *decision, const struct limit *limit,
                            struct own_hits hits)
{
    uint64_t usual = limit->counts_requests ? 1 : 0;
    const struct path *path = &decision->hits.path;
    uint64_t highest = path->reading_count ? 0 : usual;
    for (size_t i = 0; i < path->reading_count; i++) {
        const struct route_hit *hit = find_hit(hits, ROUTE_COST, &path->readings[i]);
        highest = MAX(highest, hit ? hit->route->cost : usual);
    }
    return highest;
}

static const char *try_with_hits(const struct decision *decision, const struct limit *limit,
                                 struct own_hits hits, struct match *match)
{
    match->limit = limit;
    match->meter = NULL;
    match->hit = find_hit(hits, ROUTE_COVERED, NULL);
    if (limit->pays_only_overage)
        return "it pays only overages, and none of this call's names it";
    if (limit->callers ? !(limit->callers >> decision->caller.kind & 1) : !decision->is_let_in)
        return "it is not for this kind of caller";
    if (limit->route_count && !match->hit)
        return "none of its routes matches";
    if (find_hit(hits, ROUTE_EXCEPTED, NULL))
        return "the route is under its `except`";
    if (limit->when && !holds(limit->when, decision))
        return "its `when` does not hold";
    if (limit->unless && holds(limit->unless, decision))
        return "its `unless` holds";
    match_find_numbers(decision, match);
    if (match->rate.is_unlimited && !limit->is_recorded)
        return "it is unlimited for this caller";

    if (limit->algorithm == &concurrency) {
        match->cost = 1;
        return decision_traits(decision)->is_correction ? "only a receipt frees its slots" : NULL;
    }
    const uint64_t *given = call_cost(decision->call, limit->unit);
    if (decision_traits(decision)->is_correction && decision->call->n_cost && !given)
        return "the call's cost does not name its unit";
    match->cost = given ? MIN(*given, MAX_USED) : listed_cost(decision, limit, hits);
    return NULL;
}

/* Moves `hits` on to those of `limit`, which follows the limit that they were at. */
static void advance_hits(const struct route_hits *all, const struct limit *limit,
                         struct own_hits *hits)
{
    const struct route_hit *last = all->count ? all->items + all->count : all->items;
    hits->first = hits->end;
    while (hits->first != last && hits->first->route->limit && hits->first->route->limit < limit)
        hits->first++;
    for (hits->end = hits->first; hits->end != last && hits->end->route->limit == limit;)
        hits->end++;
}

const char *match_try(const struct decision *decision, const struct limit *limit,
                      struct match *match)
{
    struct own_hits hits = {.end = decision->hits.items};
    advance_hits(&decision->hits, limit, &hits);
    return try_with_hits(decision, limit, hits, match);
}

void matches_reserve(struct decision *decision, size_t count)
{
    if (count <= decision->match_room)
        return;
    struct match *more = arena_alloc(decision->arena, count * sizeof *more);
    if (decision->match_count)
        memcpy(more, decision->matches, decision->match_count * sizeof *more);
    decision->matches = more;
    decision->match_room = count;
}

/* Only the limits without routes and those whose routes were hit are looked at. */
void matches_find(struct decision *decision)
{
    const struct policy *policy = decision->policy;
    const struct route_hits *all = &decision->hits;
    struct own_hits hits = {.end = all->items};
    matches_reserve(decision, MIN(MAX(policy->unrouted_count + all->count, 1), USUAL_MATCHES));
    for (size_t next_unrouted = 0;;) {
        const struct limit *limit =
            all->count && hits.end != all->items + all->count ? hits.end->route->limit : NULL;
        if (next_unrouted < policy->unrouted_count &&
            (!limit || policy->unrouted_limits[next_unrouted] <= limit))
            limit = policy->unrouted_limits[next_unrouted++];
        if (!limit)
            break;
        if (decision->match_count == decision->match_room)
            matches_reserve(decision, 4 * decision->match_room);
        advance_hits(all, limit, &hits);
        if (!try_with_hits(decision, limit, hits, &decision->matches[decision->match_count]))
            decision->match_count++;
    }
    if (policy->has_meters)
        meters_find(decision);
}

struct text match_part_value(const struct decision *decision, const struct match *match,
                             const struct part *part)
{
    int segment;
    switch (part->kind) {
    case PER_HOLDER:
    case PER_KEY:
        return decision->caller.holder;
    case PER_ORG:
        return decision->caller.org;
    case PER_HOST:
        return decision->host;
    case PER_ROUTE:
        return match->hit->route->text;
    case PER_PATH:
        segment = route_find_name(match->hit->route, part->name);
        return segment < 0 ? TEXT("") : match->hit->reading->items[segment];
    case PER_ATTRIBUTE:
        return caller_attribute(&decision->caller, decision->call, part->name);
    default:
        return TEXT("");
    }
}
