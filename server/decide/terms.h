/* What a caller is entitled to: its plans, the gate's answer and each limit's numbers, with where
 * each comes from. Deciding and every view go by these alone. */
#pragma once

#include "decide/call.h"
#include "directory/directory.h"

enum source {
    SOURCE_LIMIT,
    SOURCE_DEFAULT_PLAN,
    SOURCE_LAPSE, /* the default plan, in place of one whose subscription has lapsed */
    SOURCE_CALL,
    SOURCE_PLAN,
    SOURCE_ORG,
    SOURCE_HOLDER,
};

struct chosen_plan {
    const struct plan *plan; /* may be NULL */
    enum source source;
};

struct terms {
    /* Given by the caller, who zeroes the rest. Any may be missing. */
    const struct api_key *key;
    struct layers holder;
    struct layers org;
    bool has_org; /* with a record or without */

    struct chosen_plan own;
    struct chosen_plan of_org; /* sizes the limits per org */
    struct text unknown_plan;
    const struct plan *subscribed_plan; /* its own, were there no lapse */
    const char *lapse; /* why the subscription has ended, whether or not that has any effect */
    /* UNSPECIFIED if the gate lets it pass. Some routes need no subscription. */
    Outcome gate_outcome;
    const char *gate_reason;
};

/* Of the call, it reads only the plan and the subscription. */
void terms_find(struct terms *terms, const Call *call, const struct policy *policy,
                uint64_t wall_ms);

struct numbers {
    const struct override *override; /* NULL for the limit's own */
    enum source source;
    bool is_stored;
    struct chosen_plan plan; /* none for a limit that no plan can override */
};

void terms_numbers(const struct terms *terms, const struct limit *limit, uint64_t wall_ms,
                   struct numbers *numbers, struct rate *rate);
/* "refuse", "allow", a prepaid limit, or empty for the first of those. */
struct text terms_overage(const struct terms *terms, const struct limit *limit,
                          const struct numbers *numbers, uint64_t wall_ms);
