#include "policy/policy.h"

#include "base/bounds.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "policy/reader.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_IPV6_PREFIX 64

static void read_subscription(struct reader *reader, const struct node *node)
{
    static const struct text usual_status = TEXT_INIT("active");
    struct policy *policy = reader->policy;
    const struct node *required, *except, *active;
    read_fields(reader, node, "`subscription`",
                (const struct field[]){
                    {"required", &required}, {"except", &except}, {"active", &active}, {0}});
    read_bool(reader, required, &policy->requires_subscription);
    read_routes(reader, except, ROUTE_UNGATED, NULL);

    const struct entry *entries;
    size_t count = read_list(reader, active, &entries);
    struct text *statuses = ARENA_NEW(reader->arena, struct text, count);
    for (size_t i = 0; i < count; i++)
        read_name(reader, entries[i].value, &statuses[i]);
    policy->active_statuses = count ? statuses : &usual_status;
    policy->active_status_count = MAX(count, 1);
}

static void read_policy(struct reader *reader, const struct node *root)
{
    static const char *const anonymous_choices[] = {"refuse", "allow", NULL};
    struct policy *policy = reader->policy;
    const struct node *limits, *plans, *default_plan, *subscription, *public, *anonymous, *orgs,
        *holders, *ipv6_prefix, *response, *forward_auth, *hosts, *cors;
    read_fields(reader, root, "a policy",
                (const struct field[]){
                    {"limits", &limits},
                    {"plans", &plans},
                    {"default_plan", &default_plan},
                    {"subscription", &subscription},
                    {"public", &public},
                    {"anonymous", &anonymous},
                    {"orgs", &orgs},
                    {"holders", &holders},
                    {"ipv6_prefix", &ipv6_prefix},
                    {"response", &response},
                    {"forward_auth", &forward_auth},
                    {"hosts", &hosts},
                    {"cors", &cors},
                    {0},
                });
    read_hosts(reader, hosts);
    read_limits(reader, limits);
    if (!policy->limit_count && policy->has_file)
        COMPLAIN(reader, limits ? limits : root,
                 "the policy has no limits; it needs at least one, such as `limits: {api: {rate: "
                 "120/minute}}`");
    read_plans(reader, plans);
    read_limit_overages(reader, limits);
    policy->default_plan = read_reference(reader, default_plan, "plan", &policy->plans);
    read_accounts(reader, orgs, ACCOUNT_ORG);
    read_accounts(reader, holders, ACCOUNT_HOLDER);
    read_subscription(reader, subscription);
    read_routes(reader, public, ROUTE_PUBLIC, NULL);
    policy->allows_anonymous =
        read_choice(reader, anonymous, "`anonymous` value", anonymous_choices, NULL) == 1;
    uint64_t prefix = DEFAULT_IPV6_PREFIX;
    read_amount(reader, ipv6_prefix, 1, 128, &prefix);
    policy->ipv6_prefix = (unsigned)prefix;
    read_response(reader, response);
    read_forward_auth(reader, forward_auth);
    read_cors(reader, cors);
}

void policy_set_version(struct policy *policy, uint64_t hash)
{
    policy->version = text_of(arena_printf(&policy->arena, "%012lx", hash >> 16));
}

static struct policy *policy_create(struct text source)
{
    struct policy *policy = must(calloc(1, sizeof *policy));
    struct arena *arena = &policy->arena;
    policy->source = arena_copy(arena, source);
    policy_set_version(policy, hash_text(source, 0));
    policy->limits_by_name.arena = policy->units.arena = policy->plans.arena = arena;
    policy->accounts.by_name[ACCOUNT_HOLDER].arena = arena;
    policy->accounts.by_name[ACCOUNT_ORG].arena = arena;
    policy->accounts.keys.arena = policy->hosts.arena = policy->cors.origins.arena = arena;
    return policy;
}

struct policy *policy_parse(const char *file_name, struct text source, struct policy_report *report)
{
    struct policy *policy = policy_create(source);
    policy->has_file = file_name;
    struct arena scratch = {0};
    struct reader reader = {
        .policy = policy,
        .arena = &policy->arena,
        .scratch = &scratch,
        .problems = {.arena = &scratch},
        .zones = {.arena = &scratch},
        .folded_limit_names = {.arena = &scratch},
        .key_places = {.arena = &scratch},
    };
    const struct node *root = yaml_tree_parse(source, &reader.problems);
    if (root)
        read_policy(&reader, root);
    if (reader.problems.count) {
        problems_write(&reader.problems, file_name, report->shows_source ? source : TEXT(""),
                       &report->lines);
        policy_free(policy);
        policy = NULL;
    }
    arena_free(&scratch);
    return policy;
}

bool policy_read_source(const char *path, struct buffer *source, struct policy_report *report)
{
    int error = file_read(path, MAX_POLICY_BYTES, source);
    if (error == EFBIG)
        buffer_printf(&report->lines, "%s: error: the policy is larger than %lu MiB\n", path,
                      MAX_POLICY_BYTES / MIB);
    else if (error)
        buffer_printf(&report->lines, "%s: error: cannot read the policy: %s\n", path,
                      strerror(error));
    return !error;
}

struct policy *policy_load(const char *path, struct policy_report *report)
{
    struct buffer source = {0};
    struct policy *policy = !path || policy_read_source(path, &source, report)
                                ? policy_parse(path, buffer_text(&source), report)
                                : NULL;
    buffer_free(&source);
    return policy;
}

const struct limit *policy_find_limit(const struct policy *policy, struct text name)
{
    const struct limit *limit = map_find(&policy->limits_by_name, name);
    struct text *stored_name = limit ? NULL : map_find(&policy->renamed_limits, name);
    return stored_name ? CONTAINER_OF(stored_name, struct limit, stored_name) : limit;
}

const struct limit *policy_find_identity(const struct policy *policy, uint64_t identity)
{
    struct text *key = map_find(&policy->limits_by_identity,
                                (struct text){(const char *)&identity, sizeof identity});
    return key ? CONTAINER_OF(key, struct limit, identity_key) : NULL;
}

const char *policy_check_overage(const struct policy *policy, struct arena *arena,
                                 const struct limit *limit, struct text overage, bool is_accounts)
{
    const char *problem = overage.size ? limit_check_quota(limit) : NULL;
    if (problem)
        return arena_printf(arena, "this limit can have no overage: %s", problem);
    if (!overage.size || text_is(overage, OVERAGE_REFUSE) || text_is(overage, OVERAGE_ALLOW))
        return NULL;
    const struct limit *payer = policy_find_limit(policy, overage);
    const char *name = quoted(arena, overage);
    if (!payer)
        return arena_printf(
            arena, "an overage is refuse, allow or a prepaid limit, and there is no limit %s%s",
            name, suggestion_among(&policy->limits_by_name, overage, arena));
    if (payer->algorithm != &prepaid)
        return arena_printf(arena, "only a prepaid limit can pay an overage, and %s is none", name);
    if (!text_equal(payer->unit, limit->unit))
        return arena_printf(arena, "this limit counts %s, but the balance %s is in %s",
                            quoted(arena, limit->unit), name, quoted(arena, payer->unit));
    if (limit->is_shadow || payer->is_shadow)
        return "a balance pays an overage with real credit, so neither limit may be a shadow";
    if (is_accounts && !payer->pays_only_overage)
        return arena_printf(
            arena, "every call pays from %s, since no limit's or plan's overage names it", name);
    return NULL;
}

void policy_free(struct policy *policy)
{
    if (policy)
        arena_free(&policy->arena);
    free(policy);
}
