/* A caller's budgets, for people: as they stand, reset, or explained for one call. */
#pragma once

#include "decide/decision.h"
#include "wire/admin.h"

struct budget_survey {
    /* Prepared, for a call that names the caller. */
    struct decision *decision;
    enum scope scope; /* of the caller: SCOPE_HOLDER, SCOPE_ORG, or SCOPE_OPEN for an address */
    struct text only_limit;
    struct text *key_ids; /* looked at for limits per key */
    size_t key_count;
    bool names_key;
    bool resets;
    struct purge *purge; /* if set, it gets the limits whose counters cannot all be named */

    /* Set by the survey, from its transactions. */
    const char *doubt;
    const char *failure;
};

/* Reads, and perhaps resets, without charging or switching any rate. */
Ration__V1__Usage *budgets_survey(struct budget_survey *survey);

/* For a finished Check. */
Ration__V1__Explanation *budgets_explain(struct decision *decision);
