/* A caller's budgets, for people: as they stand, or reset. */
#pragma once

#include "archive/archive.h"
#include "decide/decision.h"
#include "wire/admin.h"

struct budget_survey {
    /* Prepared, for a call that names the caller. */
    struct decision *decision;
    enum scope scope; /* of the caller: SCOPE_HOLDER, SCOPE_ORG, or SCOPE_OPEN for any other */
    struct text only_limit;
    struct text *key_ids; /* looked at for limits per key */
    size_t key_count;
    bool names_key;
    bool resets;
    bool follows_anchor; /* it stores the new ends of anchored windows, and looks at no others */
    struct text actor;
    struct archive *archive; /* it knows the counters of recorded limits */
    struct purge *purge;     /* if set, it gets the limits whose counters cannot all be named */

    /* Set by the survey, from its transactions. */
    const char *doubt;
    const char *failure;
};

/* Reads, and perhaps resets, without charging or switching any rate. */
Ration__V1__Usage *budgets_survey(struct budget_survey *survey);
/* Tells that a purge has removed counters. */
void budgets_note_purge(struct budget_survey *survey, uint64_t count);
