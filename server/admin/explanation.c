#include "admin/explanation.h"

#include "base/timestamp.h"
#include "decide/cells.h"
#include "decide/match.h"
#include "decide/meter.h"
#include "decide/subject.h"
#include "policy/rate_text.h"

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

static void describe_meter(const struct decision *decision, const struct match *match,
                           Budget *budget)
{
    const struct meter *meter = match->meter;
    if (match->limit->algorithm == &prepaid)
        SET_OPTIONAL(budget, balance, prepaid_balance(&match->budget));
    else if (meter->overage)
        budget->overage =
            to_wire(meter->overage == OVERAGE_ALLOWED
                        ? TEXT(OVERAGE_ALLOW)
                        : policy_find_identity(decision->policy, meter->payer_identity)->name);
    if (meter->ban_left_ms)
        budget->banned_until_ms = decision->now.wall_ms + meter->ban_left_ms;
}

Budget *explain_match(const struct decision *decision, struct match *match)
{
    Budget *budget = describe_limit(decision->arena, match->limit);
    describe_numbers(decision, match, budget);
    budget->counter = to_wire(subject_describe(decision, match));
    if (match->sharing || match->inherits)
        budget->shared_by = to_wire(match_describe_sharers(decision, match));
    budget->route = to_wire(match->hit ? match->hit->route->text : TEXT(""));
    budget->cost = match->cost;
    if (match->rate.is_unlimited)
        return budget;
    budget->used = match->budget.used;
    budget->state = &match->state;
    if (match->limit->algorithm == &fixed_window && match->is_open) {
        budget->from_ms = match->budget.window.start_ms;
        budget->to_ms = match->budget.window.end_ms;
    }
    if (match->meter)
        describe_meter(decision, match, budget);
    return budget;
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

Ration__V1__Explanation *explain_decision(struct decision *decision)
{
    struct arena *arena = decision->arena;
    Ration__V1__Explanation *explanation = message_new(arena, &DESCRIPTOR_OF(explanation));
    explanation->caller = to_wire(describe_caller(decision));
    explanation->decision = &decision->reply;
    for (size_t i = 0, next_match = 0; i < decision->policy->limit_count; i++) {
        const struct limit *limit = &decision->policy->limits[i];
        Budget **budget = ARENA_PUSH(arena, explanation->limits, explanation->n_limits);
        if (next_match < decision->match_count && decision->matches[next_match].limit == limit) {
            *budget = explain_match(decision, &decision->matches[next_match++]);
            continue;
        }
        struct match match = {0};
        const char *why = match_try(decision, limit, &match);
        if (!why && match.rate.is_unlimited && !decision->gate_outcome)
            why = "it is unlimited for this caller, and only recorded";
        *budget = describe_limit(arena, limit);
        (*budget)->skipped = to_wire(text_of(why ? why : "the gate refuses the call first"));
        if (!why || match.rate.is_unlimited)
            describe_numbers(decision, &match, *budget);
    }
    return explanation;
}
