/* Who is who: the policy in force, and the accounts stored through the admin API, which overlay
 * the policy's field by field.
 *
 * Any thread reads, without locks. What it finds lasts as long as the snapshot that it has pinned.
 */
#pragma once

#include "directory/snapshot.h"
#include "policy/policy.h"

struct directory {
    _Atomic(struct policy *) policy;
    struct accounts stored;
    /* Each stored key's `holder_and_id`. Where several had one id: the live one, else the last. */
    struct map stored_key_ids;
    struct map credits; /* of struct account_credit */
    struct snapshots snapshots;
};

/* All that has been granted to one balance. */
struct account_credit {
    struct text name; /* see balance_name_write */
    struct credit credit;
    char bytes[];
};

static inline void balance_name_write(struct buffer *out, uint64_t limit_identity,
                                      enum account_kind kind, struct text account)
{
    buffer_add_integer(out, limit_identity, sizeof limit_identity);
    buffer_add_char(out, (char)kind);
    buffer_add(out, account);
}

static inline struct credit directory_find_credit(const struct directory *directory,
                                                  struct text balance_name)
{
    const struct account_credit *found = map_find(&directory->credits, balance_name);
    return found ? found->credit : (struct credit){0};
}

/* One holder or org. Either layer may be NULL. */
struct layers {
    const struct account *stored;
    const struct account *file;
};

/* The layer whose value counts, given a member that is nonzero where it is set. Never NULL. */
#define LAYER_WITH(layers, member)                                \
    ((layers).stored && (layers).stored->member ? (layers).stored \
     : (layers).file                            ? (layers).file   \
                                                : &no_account)

extern const struct account no_account;

static inline const struct policy *directory_policy(const struct directory *directory)
{
    return atomic_load_explicit(&directory->policy, memory_order_acquire);
}

/* Takes over the policy. */
void directory_set_policy(struct directory *directory, struct policy *policy);
/* After the last reader. The stored accounts are their registry's. */
void directory_free(struct directory *directory);

struct layers directory_find(const struct directory *directory, const struct policy *policy,
                             enum account_kind kind, struct text name);

/* Also finds the key's holder. An expired key is found too. */
const struct api_key *directory_find_key(const struct directory *directory,
                                         const struct policy *policy, struct text hash,
                                         struct layers *holder);

/* A key that is not revoked, if the id has one; else a revoked one; else NULL. */
const struct api_key *directory_find_key_by_id(const struct directory *directory,
                                               struct arena *arena, struct text holder,
                                               struct layers record, struct text id);

/* The override in force, or NULL. A stored one that has lapsed uncovers the file's. */
const struct override *layers_find_override(struct layers record, struct text limit,
                                            uint64_t wall_ms, bool *is_stored);
