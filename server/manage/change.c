#include "manage/change.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/timestamp.h"
#include "manage/renames.h"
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
        .grant_sums = {.arena = arena},
    };
}

struct stored_account *change_find_account(const struct change *change, enum account_kind kind,
                                           struct text name)
{
    struct stored_account *staged = map_find(&change->accounts[kind], name);
    return staged ? staged : registry_find(change->registry, kind, name);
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
        old.key = change_find_key(change, write.key->key.hash);
    else if (write.account)
        old.account = change_find_account(change, write.kind, write.account->account.name);
    const struct stamp *stamp = old.key || old.account ? write_stamp(&old) : NULL;
    change->news_count += !stamp || !writes_agree(&old, &write);
    write_stamp(&write)->row = stamp ? stamp->row : ++change->registry->last_row;
    write_stamp(&write)->deletions = (stamp ? stamp->deletions : 0) + write_is_deletion(&write);
    *ARENA_PUSH(change->arena, change->writes, change->write_count) = write;
    index_write(change, &write);
}

void change_unstage(struct change *change, size_t count)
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

static enum change_result update_account(struct change *change, enum account_kind kind,
                                         struct account_update *update)
{
    const struct stored_account *old =
        change_find_account(change, kind, from_wire(update->write->name));
    update->arena = change->arena;
    update->write = renames_for_storing(change->arena, change->policy, old, update->write);
    update->account = old ? stored_account_describe(change->arena, old)
                          : message_new(change->arena, &DESCRIPTOR_OF(account));
    change->problem = account_update(update);
    if (change->problem)
        return CHANGE_INVALID;
    change->late_fields = update->late_fields;
    change->n_late_fields = update->is_dropped ? 0 : update->n_late_fields;
    if (!update->is_dropped)
        message_set_text(update->account, "deleted", TEXT(""));

    size_t count_before = change->write_count, news_before = change->news_count;
    bool is_news = !update->is_dropped || update->write->n_clear;
    enum change_result result =
        is_news ? stage_account(change, kind, update->account) : CHANGE_STAGED;
    for (size_t i = 0; result == CHANGE_STAGED && i < update->key_count; i++) {
        Key key = *update->keys[i];
        key.holder = update->write->name;
        result = change_set_key(change, &key, NULL);
    }
    if (result != CHANGE_STAGED) {
        change_unstage(change, count_before);
        change->news_count = news_before;
    }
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
                change_find_account(change, ACCOUNT_HOLDER, holder->account.name) == holder)
                return &holder->account;
    }
    return NULL;
}

/* The account has been set again since, so only what is older goes. Nothing shows that of a key or
 * field without an as_of. */
static enum change_result delete_late(struct change *change, enum account_kind kind,
                                      const Account *named, uint64_t as_of_ms)
{
    change_delete_older_keys(change, change_find_account(change, kind, from_wire(named->name)),
                             as_of_ms);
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
    const struct stored_account *old = change_find_account(change, kind, name);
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
        change_delete_keys(change, name);
    return result;
}

enum change_result change_delete_account(struct change *change, enum account_kind kind,
                                         const Account *named)
{
    struct text name = from_wire(named->name);
    const struct stored_account *old = change_find_account(change, kind, name);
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

int change_commit(struct change *change)
{
    int error = change->write_count ? registry_write(change->registry, change->writes,
                                                     change->write_count, change->events)
                                    : 0;
    if (error)
        change_unstage(change, 0);
    return error;
}

void change_abandon(struct change *change)
{
    change_unstage(change, 0);
}
