/* The arithmetic of a call: all of its limits are charged, or none. Pure, so it can be run again.
 */
#pragma once

#include "decide/meter.h"

/* Reads the cells, makes their edits, and sets the reply's outcome and each match's state. */
void decision_apply(struct decision *decision);

/* Opens the budget of the match's `cell`, if its rate allows that. */
void match_open(const struct posting *posting, struct match *match);
/* Chooses and opens one match's counter, and sets its verdict and wait. */
void match_judge(const struct decision *decision, struct match *match);
/* Sets the match's state from its budget. */
void match_report(struct match *match);

/* Whether `match` has a greater say than `other`, which comes before it in the policy. */
bool match_governs(const struct match *match, const struct match *other);

/* For an open match. `cost` has the doubt's factor in it. */
void match_refund(const struct transaction *transaction, struct match *match, uint64_t cost,
                  uint64_t age_ms);
