/* The state of a cell with ROLE_RECORD. Its key is a hash, so it carries its name for whoever lists
 * it. */
#pragma once

#include "store/transaction.h"

struct named_record {
    struct text name;
    struct text body;
};

/* It borrows from the state. Both are empty if there is no record. */
struct named_record named_record_read(struct state state);
struct edit named_record_write(struct arena *arena, struct named_record record);
