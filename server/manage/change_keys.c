/* The edits of a change that concern keys. */
#include "manage/change.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "manage/update.h"

#include <stdlib.h>

struct stored_key *change_find_key(const struct change *change, struct text hash)
{
    struct stored_key *staged = map_find(&change->key_hashes, hash);
    return staged ? staged : registry_find_key(change->registry, hash);
}

static const struct api_key *find_key_by_hash(const struct change *change, struct text hash)
{
    const struct stored_key *stored = change_find_key(change, hash);
    return stored && stored->key.holder.size ? &stored->key
                                             : map_find(&change->policy->accounts.keys, hash);
}

static bool is_live_under(const struct api_key *key, struct text holder, struct text id)
{
    return key && !key->is_revoked && text_equal(key->holder, holder) && text_equal(key->id, id);
}

/* A stored key that is not revoked. */
static const struct api_key *find_live_stored_key(const struct change *change, struct text holder,
                                                  struct text id)
{
    struct text wanted = key_holder_and_id(change->arena, holder, id);
    struct text *name = map_find(&change->key_ids, wanted);
    name = name ? name : map_find(&change->registry->directory->stored_key_ids, wanted);
    const struct api_key *key =
        name ? find_key_by_hash(change, CONTAINER_OF(name, struct api_key, holder_and_id)->hash)
             : NULL;
    return is_live_under(key, holder, id) ? key : NULL;
}

/* The file and the store may each have one under an id. */
static const struct api_key *find_live_key(const struct change *change, struct text holder,
                                           struct text id)
{
    const struct api_key *key = find_live_stored_key(change, holder, id);
    const struct account *account =
        map_find(&change->policy->accounts.by_name[ACCOUNT_HOLDER], holder);
    for (size_t i = 0; !key && account && i < account->key_count; i++)
        if (text_equal(account->keys[i].id, id) &&
            !is_live_under(key = find_key_by_hash(change, account->keys[i].hash), holder, id))
            key = NULL;
    return key;
}

/* With `may_move`, it may get another holder or id, or share its id with a key of the file. */
static enum change_result check_key(struct change *change, const struct api_key *key, bool may_move)
{
    struct arena *arena = change->arena;
    const struct api_key *known = find_key_by_hash(change, key->hash);
    bool moves =
        known && (!text_equal(known->holder, key->holder) || !text_equal(known->id, key->id));
    if (moves && !may_move)
        return change_refuse(change, CHANGE_TAKEN, "hash: it is already the key %s of %s",
                             quoted(arena, known->id), quoted(arena, known->holder));
    if (known && known->is_revoked && !key->is_revoked)
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             "hash: this key was revoked, and stays so; make a new one");
    /* Replacing a key without a word would cut off its user. */
    if ((!known || moves) && !key->is_revoked &&
        (may_move ? find_live_stored_key : find_live_key)(change, key->holder, key->id))
        return change_refuse(change, CHANGE_TAKEN,
                             "id: %s has another key %s already; revoke it, or choose another id",
                             quoted(arena, key->holder), quoted(arena, key->id));
    return CHANGE_STAGED;
}

/* Every key belongs to a record. */
static enum change_result ensure_holder(struct change *change, const struct api_key *key)
{
    const struct stored_account *old = change_find_account(change, ACCOUNT_HOLDER, key->holder);
    if (old && (!old->is_deleted || key->is_revoked))
        return CHANGE_STAGED;
    bool is_in_file = map_find(&change->policy->accounts.by_name[ACCOUNT_HOLDER], key->holder);
    /* A key has no as_of, so it cannot show that it is newer than the deletion. */
    if (old && old->as_of_ms)
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             "holder: %s was deleted; set it again first",
                             quoted(change->arena, key->holder));
    Account write = RATION__V1__ACCOUNT__INIT;
    write.name = to_wire(key->holder);
    change->has_created_holder = !is_in_file;
    return change_set_account(change, ACCOUNT_HOLDER, &write);
}

static bool read_hash(struct change *change, const Key *key, unsigned char bytes[KEY_HASH_BYTES],
                      struct text *hash)
{
    const char *problem = key_hash_parse(from_wire(key->hash), bytes);
    *hash = (struct text){(const char *)bytes, KEY_HASH_BYTES};
    if (problem)
        change_refuse(change, CHANGE_INVALID, "hash: %s", problem);
    return !problem;
}

/* What a write to this hash starts from. */
static Key *describe_known_key(const struct change *change, struct text hash)
{
    const struct stored_key *stored = change_find_key(change, hash);
    if (stored && stored->key.holder.size)
        return stored_key_describe(change->arena, stored);
    const struct api_key *in_file = find_key_by_hash(change, hash);
    if (in_file)
        return key_describe(change->arena, in_file);
    const unsigned char *bytes = (const unsigned char *)hash.data;
    Key *key = message_new(change->arena, &DESCRIPTOR_OF(key));
    key->id = to_wire(text_of(arena_printf(change->arena, "key-%02x%02x%02x%02x", bytes[0],
                                           bytes[1], bytes[2], bytes[3])));
    return key;
}

static enum change_result set_key(struct change *change, const Key *write, bool may_move,
                                  Key **made)
{
    unsigned char bytes[KEY_HASH_BYTES];
    struct text hash;
    if (!read_hash(change, write, bytes, &hash))
        return CHANGE_INVALID;
    if (write->deleted)
        return change_refuse(change, CHANGE_INVALID,
                             "deleted: only an import takes this; revoke the key");
    Key *key = describe_known_key(change, hash);
    if (!key->holder.len && !change->is_import)
        key->created = to_wire(timestamp_format(change->arena, change->wall_ms));
    change->has_created_holder = false;
    change->problem = key_update(change->arena, key, write);
    struct stored_key *stored =
        change->problem ? NULL : stored_key_create(change->arena, key, &change->problem);
    enum change_result result = stored ? check_key(change, &stored->key, may_move) : CHANGE_INVALID;
    if (result == CHANGE_STAGED)
        result = ensure_holder(change, &stored->key);
    if (result != CHANGE_STAGED) {
        free(stored);
        return result;
    }
    change_stage(change, (struct write){.key = stored});
    if (made)
        *made = message_clone(change->arena, stored_key_describe(change->arena, stored));
    return result;
}

enum change_result change_set_key(struct change *change, const Key *write, Key **made)
{
    /* An exported key states what was true elsewhere. */
    bool is_exported = change->is_import && clears_all(write->clear, write->n_clear);
    return set_key(change, write, is_exported, made);
}

/* A revocation outlives its holder. */
static void delete_key(struct change *change, struct text hash)
{
    const struct stored_key *old = change_find_key(change, hash);
    if (old && (old->key.is_revoked || !old->key.holder.size))
        return;
    Key named = RATION__V1__KEY__INIT;
    named.hash = to_wire(key_hash_format(change->arena, (const unsigned char *)hash.data));
    change_stage(change, (struct write){.key = must(stored_key_create_deleted(&named))});
}

void change_delete_keys(struct change *change, struct text holder)
{
    const struct stored_account *stored = registry_find(change->registry, ACCOUNT_HOLDER, holder);
    for (const struct stored_key *key = stored ? LIST_FIRST(&stored->keys) : NULL; key;
         key = LIST_NEXT(key, link))
        if (!map_find(&change->key_hashes, key->key.hash))
            delete_key(change, key->key.hash);
    for (size_t i = change->write_count; i-- > 0;) {
        const struct stored_key *key = change->writes[i].key;
        if (key && text_equal(key->key.holder, holder) &&
            change_find_key(change, key->key.hash) == key)
            delete_key(change, key->key.hash);
    }
}

enum change_result change_repeat_key_deletion(struct change *change, const Key *named)
{
    unsigned char bytes[KEY_HASH_BYTES];
    struct text hash;
    if (!read_hash(change, named, bytes, &hash))
        return CHANGE_INVALID;
    delete_key(change, hash);
    return CHANGE_STAGED;
}

void change_delete_older_keys(struct change *change, const struct stored_account *holder,
                              uint64_t as_of_ms)
{
    const Account *account = stored_account_describe(change->arena, holder);
    for (size_t i = 0; i < account->n_as_of_by_field; i++) {
        struct text name = from_wire(account->as_of_by_field[i]->key);
        uint64_t time_ms;
        if (!text_take_prefix(&name, "keys.") ||
            timestamp_parse(from_wire(account->as_of_by_field[i]->value), &time_ms) ||
            time_ms > as_of_ms)
            continue;
        unsigned char hash[KEY_HASH_BYTES];
        const struct api_key *key =
            key_hash_parse(name, hash)
                ? find_live_stored_key(change, holder->account.name, name)
                : find_key_by_hash(change, (struct text){(const char *)hash, sizeof hash});
        if (key && text_equal(key->holder, holder->account.name))
            delete_key(change, key->hash);
    }
}

/* Whoever revokes an id means the keys that it has replaced too. */
static enum change_result revoke_predecessors(struct change *change, struct text holder,
                                              struct text id)
{
    const struct stored_account *stored = registry_find(change->registry, ACCOUNT_HOLDER, holder);
    enum change_result result = CHANGE_STAGED;
    for (const struct stored_key *key = stored ? LIST_FIRST(&stored->keys) : NULL;
         key && result == CHANGE_STAGED; key = LIST_NEXT(key, link))
        if (text_equal(key->key.counts_as, id) && !key->key.is_revoked && id.size)
            result = change_set_key(
                change,
                &(Key){.base = {.descriptor = &DESCRIPTOR_OF(key)},
                       .hash = to_wire(key_hash_format(change->arena, key->key.hash_bytes)),
                       .revoked = true},
                NULL);
    return result;
}

enum change_result change_revoke_key(struct change *change, const Key *named, Key **revoked)
{
    unsigned char bytes[KEY_HASH_BYTES];
    struct text hash, holder = from_wire(named->holder), id = from_wire(named->id);
    if (named->hash.len && !read_hash(change, named, bytes, &hash))
        return CHANGE_INVALID;
    const struct api_key *key =
        named->hash.len ? find_key_by_hash(change, hash) : find_live_key(change, holder, id);
    if (!key && !named->hash.len) /* a revoked one, so that a retry succeeds */
        key = directory_find_key_by_id(change->registry->directory, change->arena, holder,
                                       (struct layers){0}, id);
    enum change_result result =
        key ? CHANGE_STAGED : change_refuse(change, CHANGE_NOT_FOUND, "there is no such key");
    for (; key && result == CHANGE_STAGED;
         key = named->hash.len ? NULL : find_live_key(change, holder, id)) {
        Key write = RATION__V1__KEY__INIT;
        write.hash = to_wire(key_hash_format(change->arena, key->hash_bytes));
        write.revoked = true;
        result = change_set_key(change, &write, revoked);
    }
    return result == CHANGE_STAGED && !named->hash.len ? revoke_predecessors(change, holder, id)
                                                       : result;
}

enum change_result change_rotate_key(struct change *change, const Key *new, uint64_t grace_ms,
                                     Key **made)
{
    struct arena *arena = change->arena;
    const struct api_key *key = find_live_key(change, from_wire(new->holder), from_wire(new->id));
    if (!key)
        return change_refuse(change, CHANGE_NOT_FOUND, "there is no such key");
    if (key->counts_as.size || (key->expires_ms && key->expires_ms <= change->wall_ms))
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             key->counts_as.size ? "this key has been rotated already"
                                                 : "this key has expired; make a new one");
    Key *successor = key_describe(arena, key), *old = describe_known_key(change, key->hash);
    successor->hash = new->hash;
    successor->prefix = new->prefix;

    old->counts_as = old->id;
    old->id =
        to_wire(text_of(arena_printf(arena, "%.*s-old-%02x%02x%02x", TEXT_ARG(key->id),
                                     key->hash_bytes[0], key->hash_bytes[1], key->hash_bytes[2])));
    old->expires = to_wire(timestamp_format(
        arena, MIN(change->wall_ms + grace_ms, key->expires_ms ? key->expires_ms : UINT64_MAX)));
    enum change_result result = set_key(change, old, true, NULL);
    if (result == CHANGE_STAGED &&
        (result = change_set_key(change, successor, made)) != CHANGE_STAGED)
        change_unstage(change, 0);
    return result;
}
