/* The records in memory. registry_rows.c has them on disk. */
#include "manage/registry.h"

#include "base/memory.h"
#include "manage/impact.h"

#include <stdlib.h>

struct stored_account *registry_find(const struct registry *registry, enum account_kind kind,
                                     struct text name)
{
    struct stored_account *found = map_find(&registry->directory->stored.by_name[kind], name);
    return found ? found : map_find(&registry->deleted[kind], name);
}

struct stored_key *registry_find_key(const struct registry *registry, struct text hash)
{
    struct stored_key *found = map_find(&registry->directory->stored.keys, hash);
    return found ? found : map_find(&registry->deleted_keys, hash);
}

bool registry_find_old(const struct registry *registry, const struct write *write,
                       struct write *old)
{
    *old = (struct write){.kind = write->kind};
    if (write->key)
        old->key = registry_find_key(registry, write->key->key.hash);
    else if (write->grant)
        old->grant = map_find(&registry->grants, write->grant->name);
    else
        old->account = registry_find(registry, write->kind, write->account->account.name);
    return old->key || old->account || old->grant;
}

static void retire(struct registry *registry, void *block)
{
    snapshots_retire(&registry->directory->snapshots, block, free);
}

static void attach(struct stored_key *key, const struct stored_account *holder)
{
    key->key.stored_holder = holder->is_deleted ? NULL : &holder->account;
}

static void publish_account(struct registry *registry, const struct write *write)
{
    struct stored_account *account = write->account;
    struct text name = account->account.name;
    struct stored_account *old = registry_find(registry, write->kind, name);
    struct map *live = &registry->directory->stored.by_name[write->kind];
    struct map *deleted = &registry->deleted[write->kind];
    account->keys.lh_first = old ? LIST_FIRST(&old->keys) : NULL;
    if (!LIST_EMPTY(&account->keys))
        LIST_FIRST(&account->keys)->link.le_prev = &account->keys.lh_first;
    for (struct stored_key *key = LIST_FIRST(&account->keys); key; key = LIST_NEXT(key, link))
        attach(key, account);
    map_put(account->is_deleted ? deleted : live, account);
    map_remove(account->is_deleted ? live : deleted, name);
    if (!account->is_deleted) {
        const struct account *before = old && !old->is_deleted ? &old->account : NULL;
        name_index_add(&registry->names[write->kind], &account->account, before);
        name_index_add(&registry->members, &account->account, before);
    }
    retire(registry, old);
}

/* A reader never finds the id missing between the old key and the new one. */
static void index_by_id(struct map *ids, struct api_key *key, const struct api_key *old)
{
    struct text *name = key ? map_find(ids, key->holder_and_id) : NULL;
    const struct api_key *other = name ? CONTAINER_OF(name, struct api_key, holder_and_id) : NULL;
    if (key && (!key->is_revoked || !other || other == old || other->is_revoked))
        map_put(ids, &key->holder_and_id);
    if (old && map_find(ids, old->holder_and_id) == &old->holder_and_id)
        map_remove(ids, old->holder_and_id);
}

/* False if the key has no holder's record to belong to. */
static bool publish_key(struct registry *registry, const struct write *write)
{
    struct stored_key *key = write->key;
    bool is_live = key->key.holder.size;
    struct stored_account *holder =
        is_live ? registry_find(registry, ACCOUNT_HOLDER, key->key.holder) : NULL;
    if (is_live && !holder)
        return false;
    if (holder)
        attach(key, holder);
    struct map *by_hash = &registry->directory->stored.keys;
    struct stored_key *old = holder ? map_put(by_hash, key) : map_remove(by_hash, key->key.hash);
    index_by_id(&registry->directory->stored_key_ids, holder ? &key->key : NULL,
                old ? &old->key : NULL);
    if (old)
        LIST_REMOVE(old, link);
    if (holder)
        LIST_INSERT_HEAD(&holder->keys, key, link);
    retire(registry, old);
    retire(registry, key->key.holder.size ? map_remove(&registry->deleted_keys, key->key.hash)
                                          : map_put(&registry->deleted_keys, key));
    return true;
}

/* The count only rises, since it tells which of two sums is the later. */
static void add_credit(struct registry *registry, const struct stored_grant *grant, int64_t amount)
{
    struct buffer name = {0};
    balance_name_write(&name, grant->limit_identity, grant_kind(grant), grant_account(grant));
    struct credit old = directory_find_credit(registry->directory, buffer_text(&name));
    struct account_credit *sum = must(malloc(sizeof *sum + name.size));
    *sum = (struct account_credit){{sum->bytes, name.size},
                                   {old.grant_count + 1, old.granted + amount}};
    text_put(sum->bytes, buffer_text(&name));
    buffer_free(&name);
    retire(registry, map_put(&registry->directory->credits, sum));
}

/* It replaces another only where two copies had each taken its id, with different amounts. */
static void publish_grant(struct registry *registry, const struct write *write)
{
    struct stored_grant *grant = write->grant, *old = map_put(&registry->grants, grant);
    if (!old || old->amount != grant->amount || old->limit_identity != grant->limit_identity) {
        if (old)
            add_credit(registry, old, -old->amount);
        add_credit(registry, grant, grant->amount);
    }
    free(old);
}

bool registry_publish(struct registry *registry, const struct write *write)
{
    registry->last_row = MAX(registry->last_row, write_stamp(write)->row);
    pthread_mutex_lock(&registry->lock);
    bool is_published = !write->key || publish_key(registry, write);
    if (!write->key)
        (write->grant ? publish_grant : publish_account)(registry, write);
    if (!write->key && registry->next_policy)
        registry->may_not_fit |=
            impact_may_orphan(registry->directory, registry->next_policy, write);
    pthread_mutex_unlock(&registry->lock);
    return is_published;
}

void registry_end_puts(struct registry *registry)
{
    struct directory *directory = registry->directory;
    struct map *const maps[] = {
        &directory->stored.by_name[ACCOUNT_HOLDER],
        &directory->stored.by_name[ACCOUNT_ORG],
        &directory->stored.keys,
        &registry->deleted[ACCOUNT_HOLDER],
        &registry->deleted[ACCOUNT_ORG],
        &registry->deleted_keys,
        &registry->grants,
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        count += maps[i]->count;
        snapshots_retire(&directory->snapshots, map_take_outgrown(maps[i]), map_free_tables);
    }
    snapshots_retire(&directory->snapshots, map_take_outgrown(&directory->stored_key_ids),
                     map_free_tables);
    snapshots_retire(&directory->snapshots, map_take_outgrown(&directory->credits),
                     map_free_tables);
    snapshots_collect(&directory->snapshots);
    for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
        registry->account_counts[kind] = directory->stored.by_name[kind].count;
    registry->key_count = directory->stored.keys.count;
    registry->record_count = count;
}

static void free_items(struct map *map)
{
    size_t cursor = 0;
    for (void *item; (item = map_next(map, &cursor));)
        free(item);
    map_free(map);
}

void registry_free(struct registry *registry)
{
    if (!registry->directory)
        return;
    for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
        free_items(&registry->directory->stored.by_name[kind]);
        free_items(&registry->deleted[kind]);
        name_index_free(&registry->names[kind]);
    }
    name_index_free(&registry->members);
    free_items(&registry->directory->stored.keys);
    free_items(&registry->deleted_keys);
    free_items(&registry->grants);
    free_items(&registry->directory->credits);
    map_free(&registry->directory->stored_key_ids);
    registry_drop_unsaved(registry);
}
