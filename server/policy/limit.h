/* One limit of a policy, and the numbers that an override gives it. */
#pragma once

#include "base/address.h"
#include "limit/algorithm.h"
#include "policy/account.h"
#include "policy/template.h"

#define REQUESTS_UNIT "requests"
#define OVERAGE_REFUSE "refuse"
#define OVERAGE_ALLOW "allow"

enum caller_kind {
    CALLER_AUTHENTICATED,
    CALLER_INVALID_KEY,
    CALLER_ANONYMOUS,
};

/* The values are hashed into stored keys: add new ones at the end. */
enum part_kind {
    PER_HOLDER,
    PER_KEY,
    PER_ORG,
    PER_IP,
    PER_GLOBAL,
    PER_ROUTE,
    PER_PATH,
    PER_ATTRIBUTE,
    PER_HOST,
};

/* By kind; a name follows those that end in a dot. Ends in NULL. */
extern const char *const part_names[];

/* One entry of `per`. */
struct part {
    enum part_kind kind;
    struct text name;
};

/* Who a counter belongs to, from the narrowest up. */
enum scope {
    SCOPE_HOLDER,
    SCOPE_ORG,
    SCOPE_OPEN,   /* an address, path or attribute, of which anyone can bring more */
    SCOPE_SHARED, /* everyone */
};

struct attribute_test {
    struct text name;
    struct map values;
    bool takes_any;
};

struct condition {
    struct address_ranges addresses;
    struct attribute_test hosts; /* with no values if it names none */
    struct attribute_test *attributes;
    size_t attribute_count;
};

struct extra_header {
    struct text name;
    struct template value;
};

struct limit {
    struct text name;
    struct text header_name; /* as a structured-field string */
    struct text stored_name; /* the name that it had first, if it has been renamed */
    uint64_t
        identity; /* of its stored name, algorithm, `per` and unit; part of each counter's key */
    size_t index;

    const struct algorithm *algorithm;
    struct rate rate;
    bool declares_burst;
    struct text unit;
    bool counts_requests;
    uint64_t settle_within_ms; /* 0 if it gives no receipts */
    struct text identity_key;  /* the bytes of `identity` */

    bool is_metered; /* it has one of what follows, or is prepaid; see decide/meter.h */
    bool is_anchored;
    bool is_recorded;
    bool takes_overage;
    struct text overage;
    bool pays_only_overage; /* a prepaid limit that the policy's overages name */
    struct amounts {
        uint64_t *items;
        size_t count;
    } ban_lengths_ms, thresholds; /* those are percentages or, of a balance, amounts; they rise */

    struct part *parts; /* sorted */
    size_t part_count;
    enum scope scope;
    bool has_open_part; /* one caller can make any number of its counters */

    unsigned callers;            /* a bit for each kind that it names; 0 for all who are let in */
    const struct route **routes; /* its `routes` */
    size_t route_count;
    bool has_exceptions;
    const struct condition *when; /* each may be NULL */
    const struct condition *unless;

    bool counts_first; /* it is charged even when it refuses, and a cost of 0 needs no room */
    bool is_shadow;
    bool is_hidden;
    struct extra_header *headers;
    size_t header_count;
    size_t header_bytes; /* of their names and templates */
};

bool limit_counts_by(const struct limit *limit, enum part_kind kind);

/* Whether a caller in this org counts on the org's counter. One with no org is an org of its own.
 */
static inline bool limit_counts_for_org(const struct limit *limit, struct text org)
{
    return limit->scope == SCOPE_ORG && org.size;
}

/* These return what is wrong, or NULL. */
const char *limit_check_rate(const struct limit *limit, const struct rate *rate, bool has_burst);
/* A plan may override what an org may. */
const char *limit_check_override(const struct limit *limit, const struct override *override,
                                 enum account_kind kind);
/* Why it is no fixed window that belongs to an account, as overages and records need. */
const char *limit_check_quota(const struct limit *limit);

struct rate limit_overridden_rate(const struct limit *limit, const struct override *override);

/* What tells its windows apart, so that one of another length gets another counter. */
static inline uint64_t limit_window_ms(const struct limit *limit, const struct rate *rate)
{
    return limit->algorithm->is_window ? rate->period_ms : 0;
}
