/* Who would have been refused by which limit, under one policy or two. */
#pragma once

#include "decide/decision.h"

#define MAX_COMPARED 2

struct summary;

/* Borrows the names. */
struct summary *summary_create(const char *const *policy_names, size_t count);
void summary_free(struct summary *summary);

void summary_add(struct summary *summary, size_t policy, const struct decision *decision);
/* A `line_number` of 0 is only counted. */
void summary_add_unread(struct summary *summary, uint64_t line_number);

/* With the `top` most refused callers. */
void summary_print(struct summary *summary, size_t top, bool as_json);
