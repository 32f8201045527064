/* Exports that reproduce the stored accounts, and imports of them or of any other records. */
#pragma once

#include "manage/change.h"

/* A page from `*position`, which starts at 0 and is 0 again after the last. Returns LMDB's error.
 */
int export_page(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                Records *page);

/* The holders and orgs whose records were skipped. What belongs to them is skipped too, or a key
 * could work without the restrictions that its holder's record had. Zeroed, it is empty. */
struct skipped_accounts {
    struct arena arena;
    struct map names[ACCOUNT_KINDS];
};

void skipped_add_name(struct skipped_accounts *skipped, enum account_kind kind, struct text name);
void skipped_add(struct skipped_accounts *skipped, const Record *record);
/* Why the record has to be skipped too, or NULL. */
const char *skipped_check(const struct skipped_accounts *skipped, struct arena *arena,
                          const Record *record);

/* Stages the records that are right, and adds to `result` what became of each. */
void import_records(struct change *change, const Records *records,
                    Ration__V1__ImportResult *result);
