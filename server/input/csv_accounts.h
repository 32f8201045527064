/* Holders, orgs and keys as rows of a table whose header names their fields. */
#pragma once

#include "wire/admin.h"

struct csv_columns {
    struct csv_column {
        enum column_role {
            COLUMN_UNNAMED,
            COLUMN_UNKNOWN,
            COLUMN_ACCOUNT,
            COLUMN_OVERRIDE,
            COLUMN_KEY,
            COLUMN_ATTRIBUTE,
        } role;
        struct text heading;
        struct text name; /* of its field, limit or attribute */
    } * items;
    size_t count;
    size_t name_at;
    bool are_orgs;
    bool are_keys; /* they say nothing of the holder but its name */
};

/* How many of the cells name a field. 0 unless one of them names the account. */
size_t csv_header_score(const struct text *cells, size_t count);
/* With `are_orgs`, `name` is an org's. These two return what is wrong, or NULL. */
const char *csv_header_read(struct arena *arena, const struct text *cells, size_t count,
                            bool are_orgs, struct csv_columns *columns);
/* `*record` is set even then, or NULL for a row that is blank or repeats the header. */
const char *csv_record_read(struct arena *arena, const struct csv_columns *columns,
                            const struct text *cells, size_t count, Record **record);
