/* The answer to a call with an idempotency key, kept so that a repeat gets it again and changes
 * nothing. Only its numbers are kept. The rest follows from the call, as long as its limits and its
 * caller stay the same. */
#pragma once

#include "decide/decision.h"

/* Sets the decision's `answer`. */
void answer_make_cell(struct decision *decision, struct cell *cell);
/* Whether the call has to fail, rather than be applied with no room to remember it. */
bool answer_is_required(const struct decision *decision);

/* For an allowed call, once it is applied. */
void answer_remember(struct decision *decision);

enum recall {
    RECALL_NOTHING,
    RECALL_NUMBERS, /* it is ready to be rendered */
    RECALL_REPLY,
};

enum recall answer_recall(struct decision *decision);
