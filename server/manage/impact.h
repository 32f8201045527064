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

/* Stored records that name a plan, limit or org which `policy` does not have. */
void impact_orphans(struct findings *findings, const struct directory *directory,
                    const struct policy *policy, uint64_t wall_ms);
/* Values of `policy` that stored ones hide. */
void impact_hidden(struct findings *findings, const struct directory *directory,
                   const struct policy *policy, uint64_t wall_ms);

void impact_changes(struct findings *findings, const struct policy *old, const struct policy *new);
void impact_fresh_counters(struct findings *findings, const struct policy *old,
                           const struct policy *new, uint64_t wall_ms);
