#include "manage/renames.h"

#include "base/memory.h"
#include "wire/field.h"

/* It may have lapsed. */
static bool has_override(const struct account *account, struct text limit)
{
    return overrides_find(&account->overrides, limit, 0);
}

static struct text name_to_store(const struct policy *policy, const struct stored_account *old,
                                 struct text name)
{
    const struct limit *limit = policy_find_limit(policy, name);
    if (!limit)
        return name;
    return old && has_override(&old->account, limit->name) ? limit->name : limit->stored_name;
}

static void rename_field(struct arena *arena, const struct policy *policy,
                         const struct stored_account *old, ProtobufCBinaryData *field)
{
    struct text name = from_wire(*field);
    if (!text_take_prefix(&name, "limits."))
        return;
    name = name_to_store(policy, old, name);
    *field = to_wire(text_of(arena_printf(arena, "limits.%.*s", TEXT_ARG(name))));
}

const Account *renames_for_storing(struct arena *arena, const struct policy *policy,
                                   const struct stored_account *old, const Account *write)
{
    if (!policy->renamed_limits.count)
        return write;
    Account *copy = message_clone(arena, write);
    for (size_t i = 0; i < copy->n_limits; i++)
        copy->limits[i]->key = to_wire(name_to_store(policy, old, entry_key(copy->limits[i])));
    for (size_t i = 0; i < copy->n_clear; i++)
        rename_field(arena, policy, old, &copy->clear[i]);
    for (size_t i = 0; i < copy->n_as_of_by_field; i++)
        rename_field(arena, policy, old, &copy->as_of_by_field[i]->key);
    return copy;
}

const struct account *renames_for_showing(struct arena *arena, const struct policy *policy,
                                          const struct account *stored)
{
    if (!stored || !policy->renamed_limits.count)
        return stored;
    struct stored_account *copy = ARENA_NEW(arena, struct stored_account, 1);
    *copy = *(const struct stored_account *)stored;
    struct overrides *overrides = &copy->account.overrides;
    overrides->items = ARENA_NEW(arena, struct override, overrides->count);
    for (size_t i = 0; i < overrides->count; i++) {
        struct override *override = &overrides->items[i];
        *override = stored->overrides.items[i];
        const struct limit *limit = policy_find_limit(policy, override->limit);
        if (limit && !has_override(stored, limit->name))
            override->limit = limit->name;
    }
    overrides_sort(overrides);
    return &copy->account;
}
