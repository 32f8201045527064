/* What a policy would do to a running server, as lines for an operator. */
#pragma once

#include "manage/registry.h"

/* Set `arena` and zero the rest. It keeps MAX_LISTED_CHANGES, and one more line counts the rest. */
struct findings {
    struct arena *arena;
    ProtobufCBinaryData *lines;
    size_t count;
    size_t total;
};

__attribute__((format(printf, 2, 3))) void findings_add(struct findings *findings,
                                                        const char *format, ...);

/* Stored records that name a plan, limit or org which `policy` does not have. */
void impact_orphans(struct findings *findings, const struct directory *directory,
                    const struct policy *policy, uint64_t wall_ms);
/* Whether this write of an account or a grant may have added to those, or to orphaned balances. */
bool impact_may_orphan(const struct directory *directory, const struct policy *policy,
                       const struct write *write);
/* Values of `policy` that stored ones hide. */
void impact_hidden(struct findings *findings, struct registry *registry,
                   const struct policy *policy, uint64_t wall_ms);

void impact_changes(struct findings *findings, const struct policy *old, const struct policy *new);
void impact_fresh_counters(struct findings *findings, const struct policy *old,
                           const struct policy *new, uint64_t wall_ms);
/* Recorded limits whose totals would no longer be added to. */
void impact_totals(struct findings *findings, const struct policy *old, const struct policy *new);
