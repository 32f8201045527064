#include "decide/terms.h"

#include "base/timestamp.h"

/* Billing systems report a renewal late, and without the gate nobody asked for strictness. */
#define RENEWAL_GRACE_MS DAY_MS

static struct chosen_plan choose_plan(struct terms *terms, const struct policy *policy,
                                      struct text name, enum source source)
{
    const struct plan *plan = name.size ? map_find(&policy->plans, name) : NULL;
    if (name.size && !plan)
        terms->unknown_plan = name;
    return plan ? (struct chosen_plan){plan, source}
                : (struct chosen_plan){policy->default_plan, SOURCE_DEFAULT_PLAN};
}

static bool is_inactive(const struct policy *policy, struct text status)
{
    for (size_t i = 0; status.size && i < policy->active_status_count; i++)
        if (text_equal_folded(status, policy->active_statuses[i]))
            return false;
    return status.size;
}

static struct text status_of(struct layers record)
{
    return LAYER_WITH(record, subscription.size)->subscription;
}

static bool is_overdue(const struct policy *policy, struct layers record, uint64_t wall_ms)
{
    uint64_t paid_until_ms = LAYER_WITH(record, paid_until_ms)->paid_until_ms;
    return paid_until_ms &&
           paid_until_ms + (policy->requires_subscription ? 0 : RENEWAL_GRACE_MS) <= wall_ms;
}

static void find_lapse(struct terms *terms, const Call *call, const struct policy *policy,
                       uint64_t wall_ms)
{
    bool is_org_inactive = is_inactive(policy, status_of(terms->org));
    bool is_org_overdue = is_overdue(policy, terms->org, wall_ms);
    if (is_inactive(policy, status_of(terms->holder)))
        terms->lapse = "the holder's subscription is not active";
    else if (is_org_inactive)
        terms->lapse = "the org's subscription is not active";
    else if (is_inactive(policy, from_wire(call->subscription)))
        terms->lapse = "the subscription given in the call is not active";
    else if (is_overdue(policy, terms->holder, wall_ms))
        terms->lapse = "the holder's paid_until has passed";
    else if (is_org_overdue)
        terms->lapse = "the org's paid_until has passed";

    if (!terms->lapse || policy->requires_subscription || !policy->default_plan)
        return;
    terms->own = (struct chosen_plan){policy->default_plan, SOURCE_LAPSE};
    if (is_org_inactive || is_org_overdue)
        terms->of_org = terms->own;
}

static const char *why_disabled(const struct terms *terms)
{
    if (terms->key && terms->key->is_disabled)
        return "the key is disabled";
    if (LAYER_WITH(terms->holder, disabled)->disabled == SETTING_ON)
        return "the holder is disabled";
    return LAYER_WITH(terms->org, disabled)->disabled == SETTING_ON ? "the org is disabled" : NULL;
}

static const char *why_unsubscribed(const struct terms *terms, const Call *call)
{
    if (!terms->own.plan)
        return "the caller has no plan that the policy declares, and there is no default_plan";
    if (!terms->own.plan->is_paid)
        return "the plan is not a paid one";
    if (!status_of(terms->holder).size && !status_of(terms->org).size && !call->subscription.len)
        return "no subscription status is on record or in the call";
    return terms->lapse;
}

void terms_find(struct terms *terms, const Call *call, const struct policy *policy,
                uint64_t wall_ms)
{
    struct text own_plan = LAYER_WITH(terms->holder, plan.size)->plan;
    struct text org_plan = LAYER_WITH(terms->org, plan.size)->plan;
    terms->own = own_plan.size   ? choose_plan(terms, policy, own_plan, SOURCE_HOLDER)
                 : org_plan.size ? choose_plan(terms, policy, org_plan, SOURCE_ORG)
                                 : choose_plan(terms, policy, from_wire(call->plan), SOURCE_CALL);
    terms->of_org = choose_plan(terms, policy, org_plan, SOURCE_ORG);
    terms->subscribed_plan = terms->own.plan;
    find_lapse(terms, call, policy, wall_ms);
    if (!terms->org.stored && !terms->org.file)
        terms->of_org = terms->own;

    if ((terms->gate_reason = why_disabled(terms)))
        terms->gate_outcome = OUTCOME(FORBIDDEN);
    else if (policy->requires_subscription && (terms->gate_reason = why_unsubscribed(terms, call)))
        terms->gate_outcome = OUTCOME(SUBSCRIPTION_REQUIRED);
}

static const struct override *stored_override(const struct account *account, enum account_kind kind,
                                              const struct limit *limit, uint64_t wall_ms)
{
    const struct override *override = overrides_find(&account->overrides, limit->name, wall_ms);
    /* It may still have the name that its limit had. */
    if (!override && limit->stored_name.data != limit->name.data)
        override = overrides_find(&account->overrides, limit->stored_name, wall_ms);
    /* Another server may have written it, under a policy in which the limit is of another kind. */
    return override && !limit_check_override(limit, override, kind) ? override : NULL;
}

static const struct override *own_override(const struct terms *terms, enum account_kind kind,
                                           const struct limit *limit, uint64_t wall_ms,
                                           bool *is_stored)
{
    const struct layers *record = kind == ACCOUNT_HOLDER ? &terms->holder : &terms->org;
    const struct override *override =
        record->stored ? stored_override(record->stored, kind, limit, wall_ms) : NULL;
    *is_stored = override;
    return override || !record->file
               ? override
               : overrides_find(&record->file->overrides, limit->name, wall_ms);
}

static const struct override *plans_override(const struct numbers *numbers,
                                             const struct limit *limit, uint64_t wall_ms)
{
    return numbers->plan.plan ? overrides_find(&numbers->plan.plan->overrides, limit->name, wall_ms)
                              : NULL;
}

static uint64_t anchor_of(struct layers record)
{
    return LAYER_WITH(record, billing_anchor_ms)->billing_anchor_ms;
}

void terms_numbers(const struct terms *terms, const struct limit *limit, uint64_t wall_ms,
                   struct numbers *numbers, struct rate *rate)
{
    numbers->plan = limit->scope == SCOPE_HOLDER ? terms->own
                    : limit->scope == SCOPE_ORG  ? terms->of_org
                                                 : (struct chosen_plan){0};
    numbers->source = SOURCE_HOLDER;
    const struct override *override =
        own_override(terms, ACCOUNT_HOLDER, limit, wall_ms, &numbers->is_stored);
    if (!override || !override_has_rate(override)) {
        numbers->source = SOURCE_ORG;
        override = own_override(terms, ACCOUNT_ORG, limit, wall_ms, &numbers->is_stored);
    }
    if (!override || !override_has_rate(override)) {
        override = plans_override(numbers, limit, wall_ms);
        override = override && override_has_rate(override) ? override : NULL;
        numbers->source = override ? SOURCE_PLAN : SOURCE_LIMIT;
    }
    numbers->override = override;
    *rate = override ? limit_overridden_rate(limit, override) : limit->rate;
    if (!limit->is_anchored || rate->calendar < CALENDAR_MONTH)
        return;
    /* A holder with no org is one of its own. */
    bool is_holders = limit->scope == SCOPE_HOLDER || !terms->has_org;
    rate->anchor_ms =
        anchor_of(is_holders && anchor_of(terms->holder) ? terms->holder : terms->org);
}

struct text terms_overage(const struct terms *terms, const struct limit *limit,
                          const struct numbers *numbers, uint64_t wall_ms)
{
    for (enum account_kind kind = 0; kind < ACCOUNT_KINDS; kind++) {
        const struct override *override = own_override(terms, kind, limit, wall_ms, &(bool){0});
        /* Nobody would pay the bill. */
        if (override && override->overage.size &&
            !(numbers->plan.source == SOURCE_LAPSE && text_is(override->overage, OVERAGE_ALLOW)))
            return override->overage;
    }
    const struct override *override = plans_override(numbers, limit, wall_ms);
    return override && override->overage.size ? override->overage : limit->overage;
}
