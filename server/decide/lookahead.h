/* Loads the stored key, holder, org and balance of several calls side by side. Among a million
 * accounts each is a chain of cache misses, which would cost more than the decision. It changes no
 * answer. */
#pragma once

#include "decide/decision.h"

/* Whether the call may need any of those. */
bool lookahead_helps(const struct directory *directory, const Call *call);

/* For up to STORE_QUEUE_LENGTH such calls, just before they are prepared. */
void lookahead_run(struct decider *decider, struct decision *const *decisions, size_t count);
