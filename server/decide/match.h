/* Which limits apply to a call, with which numbers, at what cost, on which counters. */
#pragma once

#include "decide/decision.h"

/* Fills in the decision's matches. */
void matches_find(struct decision *decision);

void matches_reserve(struct decision *decision, size_t count);

/* Fills in `match` and returns NULL if the limit applies, else says why it does not. */
const char *match_try(const struct decision *decision, const struct limit *limit,
                      struct match *match);

/* Sets the rate and its source, for a match that has its limit. */
void match_find_numbers(const struct decision *decision, struct match *match);

/* The text that one entry of `per` counts by. For a key, that is its holder. */
struct text match_part_value(const struct decision *decision, const struct match *match,
                             const struct part *part);
