/* Accounts as they are in effect, with where each value comes from. */
#pragma once

#include "manage/registry.h"

/* Its `account` is NULL if there is none. */
AccountView *account_view(struct arena *arena, const struct directory *directory,
                          const struct policy *policy, enum account_kind kind, struct text name,
                          uint64_t wall_ms);

/* The first `most` whose names sort after `after`. */
struct account_listing {
    enum account_kind kind;
    struct text org; /* if set, only its holders */
    struct text after;
    size_t most;
    uint64_t wall_ms;
};

/* One thread at a time. */
void accounts_list(struct arena *arena, struct registry *registry,
                   const struct account_listing *listing, Ration__V1__AccountPage *page);
