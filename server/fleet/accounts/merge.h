/* The registry as one of several copies. A record's row is then its version. Of two records, the
 * later one wins, but for what its writer cannot have known after a loss in Valkey: a revocation, a
 * deletion, or a field with a later as_of. So the copies agree in whichever order the changes reach
 * them. */
#pragma once

#include "manage/registry.h"

/* The writes, as changes whose versions count up from `version`. They borrow nothing. */
Changes *changes_of(struct arena *arena, const struct write *writes, size_t count,
                    uint64_t version);

/* Puts what is news into the directory, for registry_save to write, and gives `mark` to every
 * record that is as one of the changes says. Returns whether any record came out as neither side
 * had it, or kept what a later change lacked: the other copies then need it. */
bool merge_changes(struct registry *registry, const Changes *changes, uint32_t mark);

/* Drops the changes whose records have the mark. */
void changes_keep_unmarked(struct arena *arena, const struct registry *registry, Changes *changes,
                           uint32_t mark);
