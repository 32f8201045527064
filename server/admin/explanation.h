/* Matches and callers in words. */
#pragma once

#include "decide/decision.h"
#include "wire/admin.h"

/* Once it has its state. */
Budget *explain_match(const struct decision *decision, struct match *match);
/* For a finished Check. */
Ration__V1__Explanation *explain_decision(struct decision *decision);
