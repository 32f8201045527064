#include "directory/directory.h"

#include "base/memory.h"

const struct account no_account;

static void release_policy(void *policy)
{
    policy_free(policy);
}

void directory_set_policy(struct directory *directory, struct policy *policy)
{
    snapshots_retire(&directory->snapshots, atomic_exchange(&directory->policy, policy),
                     release_policy);
    snapshots_collect(&directory->snapshots);
}

void directory_free(struct directory *directory)
{
    directory_set_policy(directory, NULL);
    snapshots_free(&directory->snapshots);
}

struct layers directory_find(const struct directory *directory, const struct policy *policy,
                             enum account_kind kind, struct text name)
{
    return (struct layers){
        .stored = map_find(&directory->stored.by_name[kind], name),
        .file = map_find(&policy->accounts.by_name[kind], name),
    };
}

const struct api_key *directory_find_key(const struct directory *directory,
                                         const struct policy *policy, struct text hash,
                                         struct layers *holder)
{
    const struct api_key *key = map_find(&directory->stored.keys, hash);
    if (key) {
        *holder = (struct layers){atomic_load_explicit(&key->stored_holder, memory_order_acquire),
                                  map_find(&policy->accounts.by_name[ACCOUNT_HOLDER], key->holder)};
        return key;
    }
    key = map_find(&policy->accounts.keys, hash);
    if (key)
        *holder = (struct layers){map_find(&directory->stored.by_name[ACCOUNT_HOLDER], key->holder),
                                  key->file_holder};
    return key;
}

const struct api_key *directory_find_key_by_id(const struct directory *directory,
                                               struct arena *arena, struct text holder,
                                               struct layers record, struct text id)
{
    struct text *name = map_find(&directory->stored_key_ids, key_holder_and_id(arena, holder, id));
    const struct api_key *key = name ? CONTAINER_OF(name, struct api_key, holder_and_id) : NULL;
    for (size_t i = 0; (!key || key->is_revoked) && record.file && i < record.file->key_count;
         i++) {
        const struct api_key *own = &record.file->keys[i];
        if (text_equal(own->id, id) && !map_find(&directory->stored.keys, own->hash))
            key = own;
    }
    return key;
}

const struct override *layers_find_override(struct layers record, struct text limit,
                                            uint64_t wall_ms, bool *is_stored)
{
    const struct override *found =
        record.stored ? overrides_find(&record.stored->overrides, limit, wall_ms) : NULL;
    *is_stored = found;
    return found || !record.file ? found : overrides_find(&record.file->overrides, limit, wall_ms);
}
