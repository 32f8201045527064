/* A limit with `stored_as` has two names. A stored override has either, and is best kept under the
 * one that never changes. People write and read the other. */
#pragma once

#include "directory/directory.h"
#include "manage/stored.h"

/* The write, with each override under the name that it has in `old`, or else its stored name. `old`
 * may be NULL. */
const Account *renames_for_storing(struct arena *arena, const struct policy *policy,
                                   const struct stored_account *old, const Account *write);

/* The account, or NULL, with each override under its limit's present name. */
const struct account *renames_for_showing(struct arena *arena, const struct policy *policy,
                                          const struct account *stored);
