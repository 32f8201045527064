#include "manage/change.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/timestamp.h"
#include "manage/update.h"
#include "wire/field.h"

#include <assert.h>
#include <stdlib.h>

/* Allows for a bare date, and for clocks that differ. */
#define MAX_AS_OF_AHEAD_MS (2 * DAY_MS)

enum change_result change_refuse(struct change *change, enum change_result result,
                                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    change->problem = arena_vprintf(change->arena, format, arguments);
    va_end(arguments);
    return result;
}

void change_begin(struct change *change, struct registry *registry, struct arena *arena,
                  uint64_t wall_ms)
{
    *change = (struct change){
        .registry = registry,
        .policy = directory_policy(registry->directory),
        .arena = arena,
        .wall_ms = wall_ms,
        .accounts = {{.arena = arena}, {.arena = arena}},
        .key_ids = {.arena = arena},
        .key_hashes = {.arena = arena},
        .grants = {.arena = arena},
    };
}

static struct stored_account *find_account(const struct change *change, enum account_kind kind,
                                           struct text name)
{
    struct stored_account *staged = map_find(&change->accounts[kind], name);
    return staged ? staged : registry_find(change->registry, kind, name);
}

/* It finds a deleted one too. */
static struct stored_key *find_stored_key(const struct change *change, struct text hash)
{
    struct stored_key *staged = map_find(&change->key_hashes, hash);
    return staged ? staged : registry_find_key(change->registry, hash);
}

static const struct api_key *find_key_by_hash(const struct change *change, struct text hash)
{
    const struct stored_key *stored = find_stored_key(change, hash);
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

static void index_write(struct change *change, const struct write *write)
{
    if (write->key) {
        if (write->key->key.holder.size && !write->key->key.is_revoked)
            map_put(&change->key_ids, &write->key->key.holder_and_id);
        map_put(&change->key_hashes, write->key);
    } else if (write->grant) {
        map_put(&change->grants, write->grant);
    } else {
        map_put(&change->accounts[write->kind], write->account);
    }
}

/* A second write to a new record has to go to the same row. */
void change_stage(struct change *change, struct write write)
{
    struct write old = {.kind = write.kind};
    assert(write.key || write.account || write.grant);
    if (write.key)
        old.key = find_stored_key(change, write.key->key.hash);
    else if (write.account)
        old.account = find_account(change, write.kind, write.account->account.name);
    const struct stamp *stamp = old.key || old.account ? write_stamp(&old) : NULL;
    change->news_count += !stamp || !writes_agree(&old, &write);
    write_stamp(&write)->row = stamp ? stamp->row : ++change->registry->last_row;
    write_stamp(&write)->deletions = (stamp ? stamp->deletions : 0) + write_is_deletion(&write);
    *ARENA_PUSH(change->arena, change->writes, change->write_count) = write;
    index_write(change, &write);
}

/* Takes back all but the first `count` writes. */
static void unstage(struct change *change, size_t count)
{
    for (size_t i = count; i < change->write_count; i++) {
        const struct write *write = &change->writes[i];
        if (write->key) {
            map_remove(&change->key_ids, write->key->key.holder_and_id);
            map_remove(&change->key_hashes, write->key->key.hash);
        } else if (write->grant) {
            map_remove(&change->grants, write->grant->name);
        } else {
            map_remove(&change->accounts[write->kind], write->account->account.name);
        }
        write_free(write);
    }
    bool has_changed = count < change->write_count;
    change->write_count = count;
    for (size_t i = 0; has_changed && i < count; i++)
        index_write(change, &change->writes[i]);
}

const char *account_check_names(struct arena *arena, const struct policy *policy,
                                const struct directory *directory, enum account_kind kind,
                                const struct account *account, uint64_t wall_ms)
{
    if (account->plan.size && !map_find(&policy->plans, account->plan))
        return arena_printf(arena, "plan: the policy has no plan %s%s",
                            quoted(arena, account->plan),
                            suggestion_among(&policy->plans, account->plan, arena));
    if (account->org.size) {
        struct layers org = directory_find(directory, policy, ACCOUNT_ORG, account->org);
        if (!org.stored && !org.file)
            return arena_printf(arena, "org: there is no org %s, in the policy or stored",
                                quoted(arena, account->org));
    }
    for (size_t i = 0; i < account->overrides.count; i++) {
        const struct override *override = &account->overrides.items[i];
        if (override_has_lapsed(override, wall_ms))
            continue;
        const struct limit *limit = policy_find_limit(policy, override->limit);
        if (!limit)
            return arena_printf(arena, "limits: the policy has no limit %s%s",
                                quoted(arena, override->limit),
                                suggestion_among(&policy->limits_by_name, override->limit, arena));
        const char *problem = limit_check_override(limit, override, kind);
        if (!problem)
            problem = policy_check_overage(policy, arena, limit, override->overage, true);
        if (problem)
            return arena_printf(arena, "limits: cannot override %s: %s",
                                quoted(arena, override->limit), problem);
    }
    return NULL;
}

static bool read_as_of(struct change *change, const Account *write, uint64_t *as_of_ms)
{
    change->problem = optional_time_parse(change->arena, "as_of", write->as_of, as_of_ms);
    if (!change->problem && *as_of_ms > change->wall_ms + MAX_AS_OF_AHEAD_MS)
        change->problem = "as_of: it is in the future, and would block every write until then";
    return !change->problem;
}

static enum change_result stage_account(struct change *change, enum account_kind kind,
                                        const Account *message)
{
    struct stored_account *stored = stored_account_create(change->arena, message, &change->problem);
    if (!stored)
        return CHANGE_INVALID;
    struct account named = stored->account;
    const struct stored_account *staged_org = map_find(&change->accounts[ACCOUNT_ORG], named.org);
    if (staged_org && !staged_org->is_deleted)
        named.org.size = 0;
    change->problem = account_check_names(
        change->arena, change->policy, change->registry->directory, kind, &named, change->wall_ms);
    if (named.org.size && staged_org &&
        !map_find(&change->policy->accounts.by_name[ACCOUNT_ORG], named.org))
        change_refuse(change, CHANGE_INVALID, "org: %s has just been deleted",
                      quoted(change->arena, named.org));
    if (change->problem) {
        free(stored);
        return CHANGE_INVALID;
    }
    change_stage(change, (struct write){.kind = kind, .account = stored});
    return CHANGE_STAGED;
}

/* An exported key states what was true elsewhere, so it may move, or share its id with one of the
 * file. */
static enum change_result check_key(struct change *change, const struct api_key *key,
                                    bool is_exported)
{
    struct arena *arena = change->arena;
    const struct api_key *known = find_key_by_hash(change, key->hash);
    bool moves =
        known && (!text_equal(known->holder, key->holder) || !text_equal(known->id, key->id));
    if (moves && !is_exported)
        return change_refuse(change, CHANGE_TAKEN, "hash: it is already the key %s of %s",
                             quoted(arena, known->id), quoted(arena, known->holder));
    if (known && known->is_revoked && !key->is_revoked)
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             "hash: this key was revoked, and stays so; make a new one");
    /* Replacing a key without a word would cut off its user. */
    if ((!known || moves) && !key->is_revoked &&
        (is_exported ? find_live_stored_key : find_live_key)(change, key->holder, key->id))
        return change_refuse(change, CHANGE_TAKEN,
                             "id: %s has another key %s already; revoke it, or choose another id",
                             quoted(arena, key->holder), quoted(arena, key->id));
    return CHANGE_STAGED;
}

/* Every key belongs to a record. */
static enum change_result ensure_holder(struct change *change, const struct api_key *key)
{
    const struct stored_account *old = find_account(change, ACCOUNT_HOLDER, key->holder);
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
    const struct stored_key *stored = find_stored_key(change, hash);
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

enum change_result change_set_key(struct change *change, const Key *write, Key **made)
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
    enum change_result result =
        stored ? check_key(change, &stored->key, clears_all(write->clear, write->n_clear))
               : CHANGE_INVALID;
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

static enum change_result update_account(struct change *change, enum account_kind kind,
                                         struct account_update *update)
{
    const struct stored_account *old = find_account(change, kind, from_wire(update->write->name));
    update->arena = change->arena;
    update->account = old ? stored_account_describe(change->arena, old)
                          : message_new(change->arena, &DESCRIPTOR_OF(account));
    change->problem = account_update(update);
    if (change->problem)
        return CHANGE_INVALID;
    change->late_fields = update->late_fields;
    change->n_late_fields = update->is_dropped ? 0 : update->n_late_fields;
    if (!update->is_dropped)
        message_set_text(update->account, "deleted", TEXT(""));

    size_t count_before = change->write_count;
    bool is_news = !update->is_dropped || update->write->n_clear;
    enum change_result result =
        is_news ? stage_account(change, kind, update->account) : CHANGE_STAGED;
    for (size_t i = 0; result == CHANGE_STAGED && i < update->key_count; i++) {
        Key key = *update->keys[i];
        key.holder = update->write->name;
        result = change_set_key(change, &key, NULL);
    }
    if (result != CHANGE_STAGED)
        unstage(change, count_before);
    return result == CHANGE_STAGED && update->is_dropped ? CHANGE_DROPPED : result;
}

enum change_result change_set_account(struct change *change, enum account_kind kind,
                                      const Account *write)
{
    if (kind == ACCOUNT_ORG && (write->org.len || write->n_keys))
        return change_refuse(change, CHANGE_INVALID, "%s: only a holder has this",
                             write->n_keys ? "keys" : "org");
    if (write->deleted)
        return change_refuse(change, CHANGE_NOT_POSSIBLE,
                             "deleted: only an import takes this; delete the %s",
                             account_kind_names[kind]);
    uint64_t as_of_ms;
    return read_as_of(change, write, &as_of_ms)
               ? update_account(change, kind, &(struct account_update){.write = write})
               : CHANGE_INVALID;
}

static const struct account *find_member(const struct change *change, struct text org)
{
    const struct map *const sources[] = {
        &change->accounts[ACCOUNT_HOLDER],
        &change->registry->directory->stored.by_name[ACCOUNT_HOLDER],
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        size_t cursor = 0;
        for (const struct stored_account *holder; (holder = map_next(sources[i], &cursor));)
            if (text_equal(holder->account.org, org) &&
                find_account(change, ACCOUNT_HOLDER, holder->account.name) == holder)
                return &holder->account;
    }
    return NULL;
}

/* A revocation outlives its holder. */
static void delete_key(struct change *change, struct text hash)
{
    const struct stored_key *old = find_stored_key(change, hash);
    if (old && (old->key.is_revoked || !old->key.holder.size))
        return;
    Key named = RATION__V1__KEY__INIT;
    named.hash = to_wire(key_hash_format(change->arena, (const unsigned char *)hash.data));
    change_stage(change, (struct write){.key = must(stored_key_create_deleted(&named))});
}

static void delete_keys(struct change *change, struct text holder)
{
    const struct stored_account *stored = registry_find(change->registry, ACCOUNT_HOLDER, holder);
    for (const struct stored_key *key = stored ? LIST_FIRST(&stored->keys) : NULL; key;
         key = LIST_NEXT(key, link))
        if (!map_find(&change->key_hashes, key->key.hash))
            delete_key(change, key->key.hash);
    for (size_t i = change->write_count; i-- > 0;) {
        const struct stored_key *key = change->writes[i].key;
        if (key && text_equal(key->key.holder, holder) &&
            find_stored_key(change, key->key.hash) == key)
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

/* Those that a write with an earlier as_of gave it. */
static void delete_older_keys(struct change *change, const struct stored_account *holder,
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

/* The account has been set again since, so only what is older goes. Nothing shows that of a key or
 * field without an as_of. */
static enum change_result delete_late(struct change *change, enum account_kind kind,
                                      const Account *named, uint64_t as_of_ms)
{
    delete_older_keys(change, find_account(change, kind, from_wire(named->name)), as_of_ms);
    Account write = RATION__V1__ACCOUNT__INIT;
    write.name = named->name;
    write.as_of = named->as_of;
    STRING_ADD(change->arena, &write, clear, "*");
    return update_account(change, kind,
                          &(struct account_update){.write = &write, .is_late_deletion = true});
}

enum change_result change_repeat_deletion(struct change *change, enum account_kind kind,
                                          const Account *named)
{
    struct text name = from_wire(named->name);
    const struct stored_account *old = find_account(change, kind, name);
    uint64_t as_of_ms;
    if (!read_as_of(change, named, &as_of_ms))
        return CHANGE_INVALID;
    if (old && as_of_ms && as_of_ms < old->as_of_ms)
        return old->is_deleted ? CHANGE_DROPPED : delete_late(change, kind, named, as_of_ms);
    bool is_last_record =
        old && !old->is_deleted && !map_find(&change->policy->accounts.by_name[kind], name);
    const struct account *member =
        kind == ACCOUNT_ORG && is_last_record ? find_member(change, name) : NULL;
    if (member)
        return change_refuse(change, CHANGE_NOT_POSSIBLE, "the holder %s is still in this org",
                             quoted(change->arena, member->name));
    Account remains = RATION__V1__ACCOUNT__INIT;
    remains.name = named->name;
    remains.as_of = named->as_of;
    /* Just after the last write, so that a repeat of that one cannot bring it back. */
    if (old && old->as_of_ms && !as_of_ms)
        remains.as_of = to_wire(timestamp_format(change->arena, old->as_of_ms + !old->is_deleted));
    message_set_text(&remains, "deleted", TEXT("true"));
    enum change_result result = stage_account(change, kind, &remains);
    if (result == CHANGE_STAGED && kind == ACCOUNT_HOLDER && old)
        delete_keys(change, name);
    return result;
}

enum change_result change_delete_account(struct change *change, enum account_kind kind,
                                         const Account *named)
{
    struct text name = from_wire(named->name);
    const struct stored_account *old = find_account(change, kind, name);
    bool is_in_file = map_find(&change->policy->accounts.by_name[kind], name);
    /* With as_of, the deletion may just have overtaken the creation. */
    if ((!old || old->is_deleted) && (!named->as_of.len || (is_in_file && !old)))
        return change_refuse(
            change, is_in_file ? CHANGE_NOT_POSSIBLE : CHANGE_NOT_FOUND,
            is_in_file ? "the %s %s is only in the policy file; remove it there, or disable it"
                       : "there is no %s %s",
            account_kind_names[kind], quoted(change->arena, name));
    return change_repeat_deletion(change, kind, named);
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
    STRING_ADD(arena, old, clear, "*"); /* which lets it change its id */
    enum change_result result = change_set_key(change, old, NULL);
    if (result == CHANGE_STAGED &&
        (result = change_set_key(change, successor, made)) != CHANGE_STAGED)
        unstage(change, 0);
    return result;
}

int change_commit(struct change *change)
{
    int error = change->write_count ? registry_write(change->registry, change->writes,
                                                     change->write_count, change->events)
                                    : 0;
    if (error)
        unstage(change, 0);
    return error;
}

void change_abandon(struct change *change)
{
    unstage(change, 0);
}
