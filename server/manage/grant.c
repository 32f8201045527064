/* Grants to prepaid balances, as edits. */
#include "manage/change.h"

#include "base/escape.h"
#include "base/suggest.h"

#include <stdlib.h>

static enum change_result check_limit(struct change *change, const Credit *credit,
                                      const struct limit *limit)
{
    struct arena *arena = change->arena;
    const char *name = quoted(arena, from_wire(credit->limit));
    if (!limit)
        return change_refuse(
            change, CHANGE_INVALID, "limit: the policy has no limit %s%s", name,
            suggestion_among(&change->policy->limits_by_name, from_wire(credit->limit), arena));
    if (limit->algorithm != &prepaid)
        return change_refuse(change, CHANGE_INVALID,
                             "limit: %s is not prepaid, so it has no balance", name);
    if (credit->org.len && limit->scope == SCOPE_HOLDER)
        return change_refuse(change, CHANGE_INVALID,
                             "org: each holder has its own balance of %s; give a holder", name);
    return CHANGE_STAGED;
}

/* Its calls would never spend it. An export only says what once was granted. */
static enum change_result check_account(struct change *change, const Credit *credit,
                                        const struct limit *limit)
{
    struct layers holder = directory_find(change->registry->directory, change->policy,
                                          ACCOUNT_HOLDER, from_wire(credit->holder));
    struct text org = LAYER_WITH(holder, org.size)->org;
    if (limit->scope == SCOPE_ORG && org.size && !change->is_import)
        return change_refuse(change, CHANGE_INVALID,
                             "holder: it spends from the balance of its org; give the org %s",
                             quoted(change->arena, org));
    return CHANGE_STAGED;
}

struct grant_sum {
    struct text balance_name;
    int64_t granted;
};

/* An import may have several grants for one balance. */
static enum change_result add_to_sum(struct change *change, const struct stored_grant *grant)
{
    struct buffer name = {.arena = change->arena};
    balance_name_write(&name, grant->limit_identity, grant_kind(grant), grant_account(grant));
    struct grant_sum *sum = map_find(&change->grant_sums, buffer_text(&name));
    if (!sum) {
        sum = ARENA_NEW(change->arena, struct grant_sum, 1);
        sum->balance_name = buffer_text(&name);
        sum->granted =
            directory_find_credit(change->registry->directory, sum->balance_name).granted;
        map_put(&change->grant_sums, sum);
    }
    if (llabs(sum->granted + grant->amount) >= (int64_t)MAX_USED)
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             "amount: this account's grants would add up to over 2^56");
    sum->granted += grant->amount;
    return CHANGE_STAGED;
}

static enum change_result check_repeat(struct change *change, const struct stored_grant *grant,
                                       const struct stored_grant *old)
{
    if (old->amount == grant->amount && old->limit_identity == grant->limit_identity)
        return CHANGE_STAGED;
    const Credit *first = stored_grant_describe(change->arena, old);
    return change_refuse(change, CHANGE_TAKEN,
                         "id: %s has granted %ld of %s already; another grant needs another id",
                         quoted(change->arena, from_wire(first->id)), first->amount,
                         quoted(change->arena, from_wire(first->limit)));
}

enum change_result change_grant(struct change *change, const Credit *credit,
                                const struct limit **limit)
{
    *limit = policy_find_limit(change->policy, from_wire(credit->limit));
    enum change_result result = check_limit(change, credit, *limit);
    if (result != CHANGE_STAGED || !*limit)
        return result;
    Credit whole = *credit;
    whole.limit = to_wire((*limit)->stored_name);
    whole.identity = (*limit)->identity;
    struct stored_grant *grant = stored_grant_create(change->arena, &whole, &change->problem);
    if (!grant)
        return CHANGE_INVALID;
    const struct stored_grant *old = map_find(&change->grants, grant->name);
    old = old ? old : map_find(&change->registry->grants, grant->name);
    result = old ? check_repeat(change, grant, old) : check_account(change, credit, *limit);
    if (!old && result == CHANGE_STAGED && (result = add_to_sum(change, grant)) == CHANGE_STAGED)
        change_stage(change, (struct write){.grant = grant});
    else
        free(grant);
    return result;
}
