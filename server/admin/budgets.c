#include "admin/budgets.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/apply.h"
#include "decide/cells.h"
#include "decide/match.h"
#include "observe/cause.h"
#include "policy/rate_text.h"

typedef Ration__V1__Usage Usage;

struct reading {
    struct transaction transaction;
    struct decision *decision;
    struct match match;
    struct cell cells[MAX_CELLS_PER_MATCH];
    bool resets;
};

static void write_part(struct buffer *out, const struct decision *decision,
                       const struct match *match, const struct part *part)
{
    const struct caller *caller = &decision->caller;
    if (part->kind == PER_GLOBAL) {
        buffer_add_string(out, "everyone");
    } else if (part->kind == PER_ORG && !caller->org.size) {
        buffer_printf(out, "holder %.*s (no org)", TEXT_ARG(caller->holder));
    } else if (part->kind == PER_IP) {
        buffer_add_string(out, "ip ");
        write_counted_address(out, decision);
    } else {
        struct text value =
            part->kind == PER_KEY ? caller->key_id : match_part_value(decision, match, part);
        buffer_printf(out, "%s%.*s %.*s", part_names[part->kind], TEXT_ARG(part->name),
                      TEXT_ARG(text_or(value, TEXT("(none)"))));
    }
}

static struct text describe_counter(const struct decision *decision, const struct match *match)
{
    struct buffer out = {.arena = decision->arena};
    for (size_t i = 0; i < match->limit->part_count; i++) {
        buffer_add_string(&out, i ? ", " : "");
        write_part(&out, decision, match, &match->limit->parts[i]);
    }
    return buffer_text(&out);
}

static struct text describe_source(const struct decision *decision, const struct numbers *numbers)
{
    const struct caller *caller = &decision->caller;
    struct buffer out = {.arena = decision->arena};
    bool is_holders = numbers->source == SOURCE_HOLDER;
    if (numbers->source == SOURCE_LIMIT)
        return TEXT("the limit");
    if (numbers->source == SOURCE_PLAN)
        buffer_printf(&out, "plan %.*s", TEXT_ARG(numbers->plan.plan->name));
    else
        buffer_printf(&out, "%s %.*s (%s)", is_holders ? "holder" : "org",
                      TEXT_ARG(is_holders ? caller->holder : caller->org),
                      numbers->is_stored ? "stored" : "file");
    if (numbers->override->until_ms)
        buffer_printf(&out, " until %s",
                      timestamp_format(decision->arena, numbers->override->until_ms).data);
    return buffer_text(&out);
}

static const char *describe_plan(struct arena *arena, struct chosen_plan chosen)
{
    static const char *const sources[] = {
        [SOURCE_DEFAULT_PLAN] = "the default", [SOURCE_LAPSE] = "the default, after a lapse",
        [SOURCE_CALL] = "from the call",       [SOURCE_ORG] = "the org's",
        [SOURCE_HOLDER] = "the holder's",
    };
    return chosen.plan
               ? arena_printf(arena, "%s (%s)", chosen.plan->name.data, sources[chosen.source])
               : "";
}

static Budget *describe_limit(struct arena *arena, const struct limit *limit)
{
    Budget *budget = message_new(arena, &DESCRIPTOR_OF(budget));
    budget->limit = to_wire(limit->name);
    budget->algorithm = to_wire(text_of(limit->algorithm->name));
    budget->unit = to_wire(limit->unit);
    return budget;
}

static void describe_numbers(const struct decision *decision, const struct match *match,
                             Budget *budget)
{
    budget->rate = to_wire(rate_format(decision->arena, &match->rate));
    budget->source = to_wire(describe_source(decision, &match->numbers));
    budget->plan = to_wire(text_of(describe_plan(decision->arena, match->numbers.plan)));
}

static Budget *describe_match(const struct decision *decision, struct match *match)
{
    Budget *budget = describe_limit(decision->arena, match->limit);
    describe_numbers(decision, match, budget);
    budget->counter = to_wire(describe_counter(decision, match));
    if (match->sharing || match->inherits)
        budget->shared_by = to_wire(match_describe_sharers(decision, match));
    budget->route = to_wire(match->hit ? match->hit->route->text : TEXT(""));
    budget->cost = match->cost;
    budget->used = match->budget.used;
    budget->state = &match->state;
    return budget;
}

static void read_counter(struct transaction *transaction, struct instant now)
{
    struct reading *reading = CONTAINER_OF(transaction, struct reading, transaction);
    struct match *match = &reading->match;
    reading->decision->now = now;
    match_judge(reading->decision, match);
    match_report(match);
    match->state.reset_ms = match->budget.reset_ms;
    /* The budget that callers share when memory is short is not this one's to reset. */
    match->cell->edit =
        (struct edit){.is_made = reading->resets && !match->sharing && !match->inherits};
}

static void add_budget(struct budget_survey *survey, Usage *usage, const struct match *match)
{
    struct decision *decision = survey->decision;
    struct reading *reading = ARENA_NEW(decision->arena, struct reading, 1);
    *reading =
        (struct reading){{reading->cells, .apply = read_counter, .needs_certainty = survey->resets},
                         decision,
                         *match,
                         .resets = survey->resets};
    match_make_cells(decision, &reading->match, reading->cells);
    reading->transaction.count = reading->match.cell_count;
    store_submit(decision->decider->session, &reading->transaction);
    store_flush(decision->decider->session);
    if (reading->transaction.doubt.cause)
        survey->doubt = reading->transaction.doubt.cause;
    if (reading->transaction.failure)
        survey->failure = reading->transaction.failure;
    else
        *ARENA_PUSH(decision->arena, usage->budgets, usage->n_budgets) =
            describe_match(decision, &reading->match);
}

/* Counters are named by a hash, so one can be found only from all of its values. */
static const char *missing_value(const struct decision *decision, const struct match *match)
{
    for (size_t i = 0; i < match->limit->part_count; i++) {
        const struct part *part = &match->limit->parts[i];
        if (part->kind == PER_IP && !decision->caller.has_ip)
            return "an ip";
        if (part->kind == PER_PATH && !match->hit)
            return "a path";
        if (part->kind == PER_HOST && !decision->call->host.len)
            return "a host";
        if (part->kind == PER_ATTRIBUTE && !match_part_value(decision, match, part).size)
            return arena_printf(decision->arena, "the attribute %.*s", TEXT_ARG(part->name));
    }
    return NULL;
}

static bool is_callers(const struct budget_survey *survey, const struct limit *limit)
{
    if (survey->only_limit.size && !text_equal(survey->only_limit, limit->name))
        return false;
    if (survey->scope == SCOPE_OPEN)
        return limit->scope == SCOPE_OPEN && limit_counts_by(limit, PER_IP);
    if (survey->resets)
        return limit->scope == survey->scope &&
               (!survey->names_key || limit_counts_by(limit, PER_KEY));
    if (survey->scope == SCOPE_ORG)
        return limit->scope == SCOPE_ORG;
    return !limit->callers || limit->callers & 1U << CALLER_AUTHENTICATED;
}

static void survey_limit(struct budget_survey *survey, Usage *usage, const struct limit *limit)
{
    struct decision *decision = survey->decision;
    struct match match = {.limit = limit};
    match_try(decision, limit, &match);
    match.cost = 0;
    match_find_numbers(decision, &match);
    const char *missing = missing_value(decision, &match);
    bool lists_keys = limit_counts_by(limit, PER_KEY);
    if (survey->purge && limit->has_open_part && (missing || (lists_keys && !survey->names_key))) {
        survey->purge->limits[limit_tag(limit)] = true;
        if (missing)
            return;
    }
    if (match.rate.is_unlimited || missing) {
        STRING_ADD(decision->arena, usage, notes,
                   match.rate.is_unlimited
                       ? arena_printf(decision->arena, "%s is unlimited", limit->name.data)
                       : arena_printf(decision->arena, "to find the counter of %s, give %s",
                                      limit->name.data, missing));
        return;
    }
    bool lists_routes = limit_counts_by(limit, PER_ROUTE) && !match.hit;
    for (size_t route = 0; route < (lists_routes ? limit->route_count : 1); route++) {
        if (lists_routes) {
            struct route_hit *hit = ARENA_NEW(decision->arena, struct route_hit, 1);
            hit->route = limit->routes[route];
            match.hit = hit;
        }
        for (size_t key = 0; key < (lists_keys ? survey->key_count : 1); key++) {
            decision->caller.key_id = survey->key_ids[key];
            add_budget(survey, usage, &match);
        }
    }
}

Usage *budgets_survey(struct budget_survey *survey)
{
    const struct policy *policy = survey->decision->policy;
    Usage *usage = message_new(survey->decision->arena, &DESCRIPTOR_OF(usage));
    for (size_t i = 0; i < policy->limit_count; i++)
        if (is_callers(survey, &policy->limits[i]))
            survey_limit(survey, usage, &policy->limits[i]);
    if (survey->doubt)
        STRING_ADD(survey->decision->arena, usage, notes,
                   arena_printf(survey->decision->arena,
                                "%s, so these are this replica's estimates", survey->doubt));
    return usage;
}

static struct text describe_caller(const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    if (caller->kind != CALLER_AUTHENTICATED)
        return caller->kind == CALLER_INVALID_KEY ? TEXT("an invalid key")
               : decision->is_let_in              ? TEXT("anonymous, and let in")
                                                  : TEXT("anonymous, and not let in");
    struct buffer out = {.arena = decision->arena};
    buffer_printf(&out, "holder %.*s", TEXT_ARG(caller->holder));
    if (caller->key_id.size)
        buffer_printf(&out, ", key %.*s", TEXT_ARG(caller->key_id));
    if (caller->org.size)
        buffer_printf(&out, ", org %.*s", TEXT_ARG(caller->org));
    const struct terms *terms = &caller->terms;
    if (terms->own.plan)
        buffer_printf(&out, ", plan %.*s", TEXT_ARG(terms->own.plan->name));
    if (terms->own.source == SOURCE_LAPSE)
        buffer_printf(&out, " (%s)", terms->lapse);
    if (terms->unknown_plan.size)
        buffer_printf(&out, " (the plan %.*s is not declared)", TEXT_ARG(terms->unknown_plan));
    if (terms->of_org.plan != terms->own.plan)
        buffer_printf(&out, "; limits per org take %s%s",
                      terms->of_org.plan ? "the plan " : "no plan",
                      describe_plan(decision->arena, terms->of_org));
    return buffer_text(&out);
}

Ration__V1__Explanation *budgets_explain(struct decision *decision)
{
    struct arena *arena = decision->arena;
    Ration__V1__Explanation *explanation = message_new(arena, &DESCRIPTOR_OF(explanation));
    explanation->caller = to_wire(describe_caller(decision));
    explanation->decision = &decision->reply;
    for (size_t i = 0, next_match = 0; i < decision->policy->limit_count; i++) {
        const struct limit *limit = &decision->policy->limits[i];
        Budget **budget = ARENA_PUSH(arena, explanation->limits, explanation->n_limits);
        if (next_match < decision->match_count && decision->matches[next_match].limit == limit) {
            *budget = describe_match(decision, &decision->matches[next_match++]);
            continue;
        }
        struct match match = {0};
        const char *why = match_try(decision, limit, &match);
        *budget = describe_limit(arena, limit);
        (*budget)->skipped = to_wire(text_of(why ? why : "the gate refuses the call first"));
        if (!why || match.rate.is_unlimited)
            describe_numbers(decision, &match, *budget);
    }
    return explanation;
}
