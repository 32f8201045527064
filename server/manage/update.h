/* How a write changes a record: it removes what it clears, sets what it gives, and keeps the rest.
 * An account's fields are each ordered by as_of, so the same writes leave the same record in
 * whichever order they arrive. Messages only; no registry. */
#pragma once

#include "manage/stored.h"

struct account_update {
    /* Given by the caller, who zeroes the rest. */
    struct arena *arena;
    Account *account; /* as account_describe makes it; it then borrows from `write` too */
    const Account *write;
    bool takes_only_later; /* a field needs an as_of that is later than the account's */
    bool is_late_deletion; /* then "*" clears only the fields that have an as_of */

    bool is_dropped; /* it was late for all that it gave */
    ProtobufCBinaryData *late_fields;
    size_t n_late_fields;
    Key **keys; /* those of the write that were not late; they are for the caller to store */
    size_t key_count;
};

/* These return what is wrong, or NULL. */
const char *account_update(struct account_update *update);
/* `key` is as key_describe makes it. */
const char *key_update(struct arena *arena, Key *key, const Key *write);

/* Whether a write's `clear` has "*", as every exported record does. */
bool clears_all(const ProtobufCBinaryData *clear, size_t count);
