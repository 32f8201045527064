/* The registry as one of several copies. A record's row is then its version, and the later one
 * wins. What is deleted leaves a record that says so. */
#pragma once

#include "manage/registry.h"

/* The writes, as changes whose versions count up from `version`. They borrow nothing. */
Changes *changes_of(struct arena *arena, const struct write *writes, size_t count,
                    uint64_t version);

/* Puts the changes that are news into the directory, for registry_save to write, and gives `mark`
 * to every record that is as one of them says. See registry_write for `retired`. */
void merge_changes(struct registry *registry, const Changes *changes, uint32_t mark);

/* Drops the changes whose records have the mark. */
void changes_keep_unmarked(struct arena *arena, const struct registry *registry, Changes *changes,
                           uint32_t mark);
