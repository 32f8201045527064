/* The configuration of envoyproxy/ratelimit, compiled: for each domain, a tree of descriptors. It
 * is part of a policy, and lives and reloads as that does. */
#pragma once

#include "policy/policy.h"

#include <envoy/ratelimit.pb-c.h>

#define ENVOY_TYPE(name) envoy__service__ratelimit__v3__##name##__descriptor
#define ENVOY_CODE(name) ENVOY__SERVICE__RATELIMIT__V3__CODE__##name
#define ENVOY_UNIT(name) ENVOY__SERVICE__RATELIMIT__V3__RATE_LIMIT__UNIT__##name

typedef Envoy__Service__Ratelimit__V3__RateLimitRequest RateLimitRequest;
typedef Envoy__Service__Ratelimit__V3__RateLimitResponse RateLimitResponse;
typedef Envoy__Service__Ratelimit__V3__RateLimitDescriptor Descriptor;
typedef Envoy__Service__Ratelimit__V3__DescriptorStatus DescriptorStatus;
typedef Envoy__Service__Ratelimit__V3__RateLimit RateLimit;
typedef Envoy__Service__Ratelimit__V3__Pair Pair;
typedef Envoy__Service__Ratelimit__V3__Struct Struct;

/* A node's `rate_limit`. */
struct rule {
    struct limit limit; /* named by its path, such as DOMAIN.user.plan_free */
    RateLimit reported;
    bool is_shadow; /* its limit is one under SHADOW_MODE too, which changes no status */
    bool is_quota;
    struct text *replaces;
    size_t replaced_count;
    const Struct *metadata; /* may be NULL */
};

struct rule_node {
    struct text name; /* see rule_node_name */
    struct text key;
    struct text value; /* empty for any */
    bool shares_threshold;
    bool hides_values;       /* see key_names_secret */
    const struct rule *rule; /* may be NULL */
    struct map children;
    const struct rule_node **wildcards; /* of those, in the file's order */
    size_t wildcard_count;
};

struct domain {
    struct text name;
    uint64_t identity; /* part of each counter's key */
    struct rule_node root;
    const struct rule *own_limit; /* stands for the `limit` that a descriptor brings */
    const char *file;
};

enum ratelimit_header {
    HEADER_LIMIT,
    HEADER_REMAINING,
    HEADER_RESET,
    RATELIMIT_HEADERS,
};

/* From that server's environment variables. */
struct ratelimit_options {
    bool merges_domains;
    bool is_shadow;
    bool is_quota;
    bool spares_others; /* a refused request charges only the counters that it is over */
    bool sends_metadata;
    bool sends_headers;
    struct text header_names[RATELIMIT_HEADERS];
};

struct ratelimit_config {
    struct ratelimit_options options;
    struct map domains;
    const struct rule **rules;
    size_t rule_count;
    size_t file_count;
};

/* Adds the folder's files to a new policy, and returns that. After adding every error to `report`,
 * it frees the policy and returns NULL. With no folder, or no policy, it changes nothing. */
struct policy *ratelimit_config_add(struct policy *policy, const char *folder,
                                    struct policy_report *report);

static inline const struct domain *ratelimit_find_domain(const struct policy *policy,
                                                         struct text name)
{
    return policy->ratelimit ? map_find(&policy->ratelimit->domains, name) : NULL;
}

/* Unlike that server's, it tells the key `a_b` from the key `a` with the value `b`. */
static inline void rule_node_name(struct buffer *out, struct text key, struct text value)
{
    buffer_add_sized(out, key);
    buffer_add(out, value);
}

/* The period is 0 if the unit is none. */
struct rate ratelimit_rate(uint64_t count, unsigned unit);
