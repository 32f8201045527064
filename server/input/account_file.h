/* A file of accounts, as JSON Lines or CSV, read in batches for an import. A wrong line is reported
 * by its number and skipped, with the later ones that belong to its holder or org. */
#pragma once

#include "input/lines.h"
#include "wire/admin.h"

typedef Ration__V1__ImportResult ImportResult;

struct account_file {
    /* Given by the caller, who zeroes the rest. */
    const char *path;
    bool names_orgs; /* a CSV's column `name` is an org's */
    /* Returns NULL to stop, after saying why. */
    const ImportResult *(*import)(void *context, struct arena *arena, const Records *batch);
    void *context;
    struct arena *problem_arena; /* if set, `total` lists every problem, with its line as index */

    ImportResult total;
    uint64_t skipped_count;
};

/* False if it did not get to the end. */
bool account_file_import(struct account_file *file);
