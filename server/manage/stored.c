#include "manage/stored.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/call.h"
#include "policy/rate_text.h"
#include "wire/field.h"

#include <assert.h>
#include <stdlib.h>

static struct text copy_to(char **space, ProtobufCBinaryData text)
{
    struct text copy = {*space, text.len};
    *space = text_put(*space, from_wire(text));
    return copy;
}

static const char *check_name(struct arena *arena, const char *field, ProtobufCBinaryData name,
                              bool is_required)
{
    if (is_required && !name.len)
        return arena_printf(arena, "%s: it is required", field);
    if (text_trim(from_wire(name)).size != name.len)
        return arena_printf(arena, "%s: %s starts or ends with a space", field,
                            quoted(arena, from_wire(name)));
    return name_check(arena, field, from_wire(name));
}

static const char *time_problem(struct arena *arena, const char *field, struct text text,
                                const char *problem)
{
    return problem ? arena_printf(arena, "%s: bad time %s: %s", field, quoted(arena, text), problem)
                   : NULL;
}

const char *optional_time_parse(struct arena *arena, const char *field, ProtobufCBinaryData text,
                                uint64_t *time_ms)
{
    *time_ms = 0;
    return time_problem(arena, field, from_wire(text),
                        text.len ? timestamp_parse(from_wire(text), time_ms) : NULL);
}

static const char *parse_override(struct arena *arena, const OverrideEntry *entry,
                                  struct override *override)
{
    const char *field = arena_printf(arena, "limits.%.*s", TEXT_ARG(from_wire(entry->key)));
    if (!entry->value)
        return arena_printf(arena, "%s: it needs a rate", field);
    if (entry->value->has_concurrent_case &&
        (entry->value->rate.len || entry->value->concurrent > MAX_AMOUNT))
        return arena_printf(arena, "%s: concurrent goes with no rate, and must be below 10^15",
                            field);
    override->rate = (struct rate){entry->value->concurrent, .is_concurrent = true};
    if (!entry->value->has_concurrent_case && !entry->value->rate.len && entry->value->overage.len)
        override->rate.is_concurrent = false;
    const char *problem = entry->value->has_concurrent_case || !override->rate.is_concurrent
                              ? NULL
                              : rate_parse(arena, from_wire(entry->value->rate), &override->rate);
    if (problem)
        return arena_printf(arena, "%s: bad rate %s: %s", field,
                            quoted(arena, from_wire(entry->value->rate)), problem);
    override->rate.capacity = entry->value->burst;
    if (override->rate.capacity > MAX_AMOUNT)
        return arena_printf(arena, "%s: the burst must be below 10^15", field);
    return optional_time_parse(arena, field, entry->value->until, &override->until_ms);
}

static const char *fill_field(struct arena *arena, const Account *message,
                              const struct account_field *field, struct account *account,
                              char **space)
{
    struct text value = message_get_text(message, field->name);
    void *member = account_member(account, field);
    if (account_field_is_time(field))
        return time_problem(arena, field->name, value,
                            value.size ? account_time_parse(field, value, member) : NULL);
    if (field->type != FIELD_SETTING)
        *(struct text *)member = copy_to(space, to_wire(value));
    else if (value.size)
        *(enum setting *)member = text_is(value, "true") ? SETTING_ON : SETTING_OFF;
    return field->type == FIELD_TEXT ? check_name(arena, field->name, to_wire(value), false) : NULL;
}

static const char *fill_account(struct arena *arena, const Account *message, struct text extras,
                                struct stored_account *stored, const char *end)
{
    struct account *account = &stored->account;
    account->overrides = (struct overrides){(struct override *)(stored + 1), message->n_limits};
    char *space = (char *)(account->overrides.items + message->n_limits);
    account->name = copy_to(&space, message->name);
    stored->extras = copy_to(&space, to_wire(extras));
    stored->is_deleted = message->deleted;

    const char *problem = check_name(arena, "name", message->name, true);
    for (size_t i = 0; !problem && i < ACCOUNT_FIELD_COUNT; i++)
        problem = fill_field(arena, message, &account_fields[i], account, &space);
    if (!problem)
        problem = optional_time_parse(arena, "as_of", message->as_of, &stored->as_of_ms);
    for (size_t i = 0; !problem && i < message->n_limits; i++) {
        account->overrides.items[i].limit = copy_to(&space, message->limits[i]->key);
        problem = parse_override(arena, message->limits[i], &account->overrides.items[i]);
        if (!problem)
            account->overrides.items[i].overage =
                copy_to(&space, message->limits[i]->value->overage);
    }
    assert(space <= end);
    overrides_sort(&account->overrides);
    return problem;
}

static struct text account_extras(struct arena *arena, const Account *message)
{
    Account extras = {.base = message->base,
                      .n_as_of_by_field = message->n_as_of_by_field,
                      .as_of_by_field = message->as_of_by_field};
    for (size_t i = 0; i < message->n_limits; i++)
        if (message->limits[i]->value && message->limits[i]->value->base.n_unknown_fields)
            *ARENA_PUSH(arena, extras.limits, extras.n_limits) = message->limits[i];
    return extras.base.n_unknown_fields || extras.n_as_of_by_field || extras.n_limits
               ? message_bytes(arena, &extras)
               : TEXT("");
}

struct stored_account *stored_account_create(struct arena *scratch, const Account *message,
                                             const char **problem)
{
    struct text extras = account_extras(scratch, message);
    size_t size = sizeof(struct stored_account) + message->name.len + extras.size;
    for (const struct account_field *field = account_fields;
         field < account_fields + ACCOUNT_FIELD_COUNT; field++)
        if (!account_field_is_time(field) && field->type != FIELD_SETTING)
            size += message_get_text(message, field->name).size;
    for (size_t i = 0; i < message->n_limits; i++)
        size += sizeof(struct override) + message->limits[i]->key.len +
                (message->limits[i]->value ? message->limits[i]->value->overage.len : 0);
    struct stored_account *stored = must(calloc(1, size));
    *problem = fill_account(scratch, message, extras, stored, (char *)stored + size);
    if (!*problem)
        return stored;
    free(stored);
    return NULL;
}

static const char *fill_key(struct arena *arena, const Key *message, struct text extras,
                            struct stored_key *stored, const char *end)
{
    struct api_key *key = &stored->key;
    key->attributes = (struct attribute *)(stored + 1);
    key->attribute_count = message->n_attributes;
    char *space = (char *)(key->attributes + key->attribute_count);
    key->holder = copy_to(&space, message->holder);
    space++;
    key->id = copy_to(&space, message->id);
    key->counts_as = copy_to(&space, message->counts_as);
    stored->extras = copy_to(&space, to_wire(extras));
    key->holder_and_id = (struct text){key->holder.data, key->holder.size + 1 + key->id.size};
    key->hash = (struct text){(const char *)key->hash_bytes, KEY_HASH_BYTES};
    key->is_disabled = message->disabled;
    key->is_revoked = message->revoked;

    const char *problem = check_name(arena, "holder", message->holder, true);
    if (!problem)
        problem = check_name(arena, "id", message->id, true);
    if (!problem && (problem = key_hash_parse(from_wire(message->hash), key->hash_bytes)))
        problem = arena_printf(arena, "hash: %s", problem);
    if (!problem && message->prefix.len > MAX_KEY_PREFIX_BYTES)
        problem = arena_printf(arena, "prefix: it is stored and shown, so it has at most %d bytes",
                               MAX_KEY_PREFIX_BYTES);
    if (!problem && !(problem = check_name(arena, "prefix", message->prefix, false)) &&
        !(problem = check_name(arena, "counts_as", message->counts_as, false)))
        problem = optional_time_parse(arena, "created", message->created, &(uint64_t){0});
    if (!problem && key->attribute_count > MAX_ATTRIBUTES)
        problem = arena_printf(arena, "attributes: more than %d entries", MAX_ATTRIBUTES);
    for (size_t i = 0; !problem && i < key->attribute_count; i++) {
        key->attributes[i].name = copy_to(&space, message->attributes[i]->key);
        key->attributes[i].value = copy_to(&space, message->attributes[i]->value);
        problem = check_name(arena, "attributes", message->attributes[i]->key, true);
        if (!problem)
            problem = name_check(arena, "attributes", key->attributes[i].value);
    }
    assert(space <= end);
    return problem ? problem
                   : optional_time_parse(arena, "expires", message->expires, &key->expires_ms);
}

struct stored_key *stored_key_create(struct arena *scratch, const Key *message,
                                     const char **problem)
{
    struct text extras = message_bytes(
        scratch, &(Key){message->base, .prefix = message->prefix, .created = message->created});
    size_t size = sizeof(struct stored_key) + message->holder.len + 1 + message->id.len +
                  message->counts_as.len + extras.size;
    for (size_t i = 0; i < message->n_attributes; i++)
        size += sizeof(struct attribute) + message->attributes[i]->key.len +
                message->attributes[i]->value.len;
    struct stored_key *stored = must(calloc(1, size));
    *problem = fill_key(scratch, message, extras, stored, (char *)stored + size);
    if (!*problem)
        return stored;
    free(stored);
    return NULL;
}

struct stored_key *stored_key_create_deleted(const Key *message)
{
    struct stored_key *stored = must(calloc(1, sizeof *stored));
    stored->key.hash = (struct text){(const char *)stored->key.hash_bytes, KEY_HASH_BYTES};
    if (!key_hash_parse(from_wire(message->hash), stored->key.hash_bytes))
        return stored;
    free(stored);
    return NULL;
}

static ProtobufCBinaryData optional_time(struct arena *arena, uint64_t time_ms)
{
    return to_wire(time_ms ? timestamp_format(arena, time_ms) : TEXT(""));
}

Account *account_describe(struct arena *arena, const struct account *account)
{
    Account *message = message_new(arena, &DESCRIPTOR_OF(account));
    message->name = to_wire(account->name);
    for (const struct account_field *field = account_fields;
         field < account_fields + ACCOUNT_FIELD_COUNT; field++)
        message_set_text(message, field->name, account_field_format(arena, account, field));
    for (size_t i = 0; i < account->overrides.count; i++) {
        const struct override *override = &account->overrides.items[i];
        OverrideEntry *entry =
            MESSAGE_ADD(arena, message, limits, DESCRIPTOR_OF(account__limits_entry));
        entry->key = to_wire(override->limit);
        entry->value = message_new(arena, &DESCRIPTOR_OF(override));
        if (override->rate.is_concurrent) {
            entry->value->has_concurrent_case = RATION__V1__OVERRIDE__HAS_CONCURRENT_CONCURRENT;
            entry->value->concurrent = override->rate.count;
        } else {
            entry->value->rate = to_wire(rate_format(arena, &override->rate));
        }
        entry->value->burst = override->rate.capacity;
        entry->value->overage = to_wire(override->overage);
        entry->value->until = optional_time(arena, override->until_ms);
    }
    return message;
}

static void *decode_extras(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                           struct text extras)
{
    const char *problem;
    return must(message_decode(arena, descriptor, extras, &problem));
}

Account *stored_account_describe(struct arena *arena, const struct stored_account *stored)
{
    Account *message = account_describe(arena, &stored->account);
    message->as_of = optional_time(arena, stored->as_of_ms);
    if (stored->is_deleted)
        message_set_text(message, "deleted", TEXT("true"));
    if (!stored->extras.size)
        return message;
    const Account *extras = decode_extras(arena, &DESCRIPTOR_OF(account), stored->extras);
    const struct overrides *overrides = &stored->account.overrides;
    message->base = extras->base;
    message->as_of_by_field = extras->as_of_by_field;
    message->n_as_of_by_field = extras->n_as_of_by_field;
    for (size_t i = 0; i < extras->n_limits; i++) {
        const struct override *own = overrides_find(overrides, entry_key(extras->limits[i]), 0);
        message->limits[own - overrides->items]->value->base = extras->limits[i]->value->base;
    }
    return message;
}

Key *key_describe(struct arena *arena, const struct api_key *key)
{
    Key *message = message_new(arena, &DESCRIPTOR_OF(key));
    message->holder = to_wire(key->holder);
    message->id = to_wire(key->id);
    message->counts_as = to_wire(key->counts_as);
    message->hash = to_wire(key_hash_format(arena, key->hash_bytes));
    message->expires = optional_time(arena, key->expires_ms);
    message_set_text(message, "disabled", key->is_disabled ? TEXT("true") : TEXT("false"));
    message->revoked = key->is_revoked;
    for (size_t i = 0; i < key->attribute_count; i++) {
        KeyAttribute *entry =
            MESSAGE_ADD(arena, message, attributes, DESCRIPTOR_OF(key__attributes_entry));
        entry->key = to_wire(key->attributes[i].name);
        entry->value = to_wire(key->attributes[i].value);
    }
    return message;
}

Key *stored_key_describe(struct arena *arena, const struct stored_key *stored)
{
    Key *message = key_describe(arena, &stored->key);
    const Key *extras = decode_extras(arena, &DESCRIPTOR_OF(key), stored->extras);
    message->base = extras->base;
    message->prefix = extras->prefix;
    message->created = extras->created;
    return message;
}

struct stored_grant *stored_grant_create(struct arena *scratch, const Credit *message,
                                         const char **problem)
{
    enum account_kind kind = message->org.len ? ACCOUNT_ORG : ACCOUNT_HOLDER;
    ProtobufCBinaryData account = message->org.len ? message->org : message->holder;
    if (!message->org.len == !message->holder.len)
        *problem = "holder, org: give one of them";
    else if (!message->amount || message->amount > (int64_t)MAX_AMOUNT ||
             message->amount < -(int64_t)MAX_AMOUNT)
        *problem = "amount: it must not be 0, and must be within 10^15 either way";
    else if (!(*problem = check_name(scratch, account_kind_names[kind], account, true)) &&
             !(*problem = check_name(scratch, "id", message->id, true)))
        *problem = check_name(scratch, "limit", message->limit, true);
    if (*problem)
        return NULL;
    size_t name_bytes = 1 + account.len + 1 + message->id.len;
    struct stored_grant *stored = must(malloc(sizeof *stored + name_bytes + message->limit.len));
    char *name = (char *)(stored + 1), *space = name;
    *stored = (struct stored_grant){{name, name_bytes},    {0},
                                    message->identity,     message->amount,
                                    (uint16_t)account.len, (uint16_t)message->limit.len};
    *space++ = (char)kind;
    copy_to(&space, account);
    *space++ = '\0';
    copy_to(&space, message->id);
    copy_to(&space, message->limit);
    return stored;
}

Credit *stored_grant_describe(struct arena *arena, const struct stored_grant *stored)
{
    Credit *message = message_new(arena, &DESCRIPTOR_OF(credit));
    *(grant_kind(stored) == ACCOUNT_ORG ? &message->org : &message->holder) =
        to_wire(grant_account(stored));
    message->id = to_wire(text_skip(stored->name, 2UL + stored->account_bytes));
    message->limit =
        to_wire((struct text){stored->name.data + stored->name.size, stored->limit_bytes});
    message->amount = stored->amount;
    SET_OPTIONAL(message, identity, stored->limit_identity);
    return message;
}

struct text override_summarise(struct arena *arena, const struct override *override,
                               uint64_t wall_ms)
{
    struct buffer out = {.arena = arena};
    buffer_add(&out, rate_format(arena, &override->rate));
    if (override->rate.capacity)
        buffer_printf(&out, ", burst %lu", override->rate.capacity);
    if (override->overage.size)
        buffer_printf(&out, "%soverage %.*s", out.size ? ", " : "", TEXT_ARG(override->overage));
    if (override->until_ms)
        buffer_printf(&out, ", until %s%s", timestamp_format(arena, override->until_ms).data,
                      override_has_lapsed(override, wall_ms) ? " (lapsed)" : "");
    return buffer_text(&out);
}
