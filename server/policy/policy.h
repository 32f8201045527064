/* A policy file, compiled. It never changes once loaded, so any thread may read it. */
#pragma once

#include "policy/limit.h"
#include "policy/route.h"

struct plan {
    struct text name;
    uint64_t identity; /* a hash of its name */
    bool is_paid;
    struct overrides overrides;
};

enum header_style {
    HEADERS_RATELIMIT,
    HEADERS_X_RATELIMIT,
    HEADERS_X_REQUEST_ID,
};

enum refusal {
    REFUSAL_RATE_LIMIT_EXCEEDED,
    REFUSAL_SUBSCRIPTION_REQUIRED,
    REFUSAL_UNAUTHENTICATED,
    REFUSAL_COST_TOO_LARGE,
    REFUSAL_FORBIDDEN,
    REFUSAL_OUT_OF_CREDIT,
    REFUSAL_COUNT,
};

/* By refusal. Ends in NULL. */
extern const char *const refusal_codes[];

struct response_style {
    unsigned headers; /* a bit for each header_style */
    bool is_draft_12;
    bool resets_at_timestamp;
    struct custom_body {
        struct text content_type; /* empty for the default body */
        struct template template;
    } bodies[REFUSAL_COUNT];
};

enum call_field {
    FIELD_HOLDER,
    FIELD_KEY_ID,
    FIELD_ORG,
    FIELD_PLAN,
    FIELD_SUBSCRIPTION,
    FIELD_IP,
    FIELD_REQUEST_ID,
    FIELD_HOST,
    FIELD_ATTRIBUTE,
    FIELD_COST,
};

struct forward_auth {
    const struct text *key_headers;
    size_t key_header_count;
    const struct text *key_parameters;
    size_t key_parameter_count;
    enum basic_auth {
        BASIC_UNREAD,
        BASIC_USER,
        BASIC_PASSWORD,
    } basic_auth;
    struct address_ranges trusted_proxies;
    bool trusts_unix_sockets;
    struct mapped_field {
        enum call_field field;
        struct text name; /* of an attribute or unit */
        struct text header;
    } * fields;
    size_t field_count;
};

struct cors {
    struct map origins; /* as a browser writes them */
    bool takes_any;
};

struct policy {
    struct arena arena;
    struct text source;
    struct text version; /* a short hash of the source */

    struct limit *limits; /* in the file's order */
    size_t limit_count;
    struct map limits_by_name;
    struct map limits_by_identity; /* each one's `identity_key` */
    struct map renamed_limits;     /* each one's `stored_name` */
    bool gives_receipts;
    bool has_meters;
    const struct limit *first_balance;    /* NULL if no limit is prepaid */
    const struct limit **unrouted_limits; /* those with no `routes` */
    size_t unrouted_count;
    struct map units;
    struct routes routes;
    struct map hosts;
    size_t header_bytes; /* of all limits */

    struct map plans;
    const struct plan *default_plan;
    struct accounts accounts;

    bool allows_anonymous;
    bool requires_subscription;
    const struct text *active_statuses;
    size_t active_status_count;
    unsigned ipv6_prefix;

    struct response_style response;
    struct forward_auth forward_auth;
    struct cors cors;

    bool has_file;                            /* if not, it has no limits of its own */
    const struct ratelimit_config *ratelimit; /* may be NULL; see ratelimit/config.h */
};

/* By its name, or by the one that it is stored as. NULL if there is none. */
const struct limit *policy_find_limit(const struct policy *policy, struct text name);
const struct limit *policy_find_identity(const struct policy *policy, uint64_t identity);
/* What is wrong with this `overage` for the limit, or NULL. An account's may name only a prepaid
 * limit that the policy's own do. */
const char *policy_check_overage(const struct policy *policy, struct arena *arena,
                                 const struct limit *limit, struct text overage, bool is_accounts);

struct policy_report {
    struct buffer lines;
    bool shows_source; /* for a person: each error with its line and a caret */
};

/* These fail after adding every error to `report`. */
bool policy_read_source(const char *path, struct buffer *source, struct policy_report *report);
struct policy *policy_parse(const char *file_name, struct text source,
                            struct policy_report *report);
/* With no path, it is an empty one. */
struct policy *policy_load(const char *path, struct policy_report *report);
void policy_set_version(struct policy *policy, uint64_t hash);
void policy_free(struct policy *policy);
