#include "manage/update.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "wire/field.h"

#define ALL "*"
#define LIMITS "limits"
#define ATTRIBUTES "attributes"
/* Stands for the record itself, when a write has an as_of but no field. */
#define NAME "name"

struct field_time {
    struct text field;
    uint64_t as_of_ms;
};

/* An entry of a map, while that is being edited. */
struct named_entry {
    struct text name;
    void *entry;
};

struct editing {
    struct account_update *update;
    struct arena *arena;
    struct map had; /* the account's times, as they were before the write */
    struct map given;
    uint64_t as_of_ms; /* of all that the write gives, unless `given` has any */
    struct map times;  /* the account's, after the write */
    struct map overrides;
    size_t applied_count;
};

bool clears_all(const ProtobufCBinaryData *clear, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_is(from_wire(clear[i]), ALL))
            return true;
    return false;
}

static void put_entry(struct map *entries, void *entry)
{
    struct named_entry *named = ARENA_NEW(entries->arena, struct named_entry, 1);
    *named = (struct named_entry){entry_key(entry), entry};
    map_put(entries, named);
}

static struct map index_entries(struct arena *arena, void *const *entries, size_t count)
{
    struct map map = {.arena = arena};
    for (size_t i = 0; i < count; i++)
        put_entry(&map, entries[i]);
    return map;
}

static void **list_entries(const struct map *entries, size_t *count)
{
    void **sorted = map_sorted(entries, entries->arena, NULL);
    for (*count = 0; *count < entries->count; ++*count)
        sorted[*count] = ((struct named_entry *)sorted[*count])->entry;
    return sorted;
}

static uint64_t own_time_ms(const struct map *times, struct text field)
{
    const struct field_time *time = map_find(times, field);
    return time ? time->as_of_ms : 0;
}

/* Of the clears that cover the field. */
static uint64_t covering_time_ms(const struct map *times, struct text field)
{
    uint64_t all_ms = text_is(field, ALL) ? 0 : own_time_ms(times, TEXT(ALL));
    return text_take_prefix(&field, LIMITS ".") ? MAX(all_ms, own_time_ms(times, TEXT(LIMITS)))
                                                : all_ms;
}

static uint64_t time_of_ms(const struct map *times, struct text field)
{
    return MAX(own_time_ms(times, field), covering_time_ms(times, field));
}

static void raise_time(struct map *times, struct text field, uint64_t as_of_ms)
{
    if (as_of_ms <= own_time_ms(times, field))
        return;
    struct field_time *time = ARENA_NEW(times->arena, struct field_time, 1);
    *time = (struct field_time){field, as_of_ms};
    map_put(times, time);
}

static const char *read_times(const Account *account, uint64_t as_of_ms, struct map *times)
{
    for (size_t i = 0; i < account->n_as_of_by_field; i++) {
        uint64_t time_ms;
        const char *problem = optional_time_parse(times->arena, "as_of_by_field",
                                                  account->as_of_by_field[i]->value, &time_ms);
        if (problem || time_ms > as_of_ms)
            return problem ? problem : "as_of_by_field: a time in it is after as_of";
        raise_time(times, entry_key(account->as_of_by_field[i]), time_ms);
    }
    return NULL;
}

static void write_times(const struct editing *editing, uint64_t latest_ms, Account *account)
{
    struct arena *arena = editing->arena;
    struct field_time **times = (struct field_time **)map_sorted(&editing->times, arena, NULL);
    account->as_of = to_wire(latest_ms ? timestamp_format(arena, latest_ms) : TEXT(""));
    account->n_as_of_by_field = 0;
    if (own_time_ms(&editing->times, TEXT(ALL)) == latest_ms)
        return;
    for (size_t i = 0; i < editing->times.count; i++) {
        if (times[i]->as_of_ms <= covering_time_ms(&editing->times, times[i]->field))
            continue;
        Ration__V1__Account__AsOfByFieldEntry *entry = MESSAGE_ADD(
            arena, account, as_of_by_field, DESCRIPTOR_OF(account__as_of_by_field_entry));
        entry->key = to_wire(times[i]->field);
        entry->value = to_wire(timestamp_format(arena, times[i]->as_of_ms));
    }
}

static bool is_late(const struct editing *editing, struct text field)
{
    uint64_t as_of_ms =
        editing->given.count ? time_of_ms(&editing->given, field) : editing->as_of_ms;
    uint64_t had_ms = time_of_ms(&editing->had, field);
    return editing->update->takes_only_later ? as_of_ms <= had_ms : as_of_ms && as_of_ms < had_ms;
}

static void note_written(struct editing *editing, struct text field)
{
    if (!editing->given.count)
        raise_time(&editing->times, field, editing->as_of_ms);
}

/* Whether the write may set or clear a field that it names. */
static bool admits(struct editing *editing, struct text field)
{
    struct account_update *update = editing->update;
    if (is_late(editing, field)) {
        *ARENA_PUSH(editing->arena, update->late_fields, update->n_late_fields) = to_wire(field);
        return false;
    }
    note_written(editing, field);
    editing->applied_count++;
    return true;
}

static bool admits_covered(struct editing *editing, struct text field)
{
    bool is_spared = editing->update->is_late_deletion && !own_time_ms(&editing->had, field);
    return !is_spared && admits(editing, field);
}

static struct text member_name(struct arena *arena, const char *map, struct text name)
{
    return text_of(arena_printf(arena, "%s.%.*s", map, TEXT_ARG(name)));
}

static void clear_covered(struct editing *editing, struct text field)
{
    Account *account = editing->update->account;
    for (size_t i = 0; text_is(field, ALL) && i < ACCOUNT_FIELD_COUNT; i++) {
        const char *name = account_fields[i].name;
        if (message_get_text(account, name).size && admits_covered(editing, text_of(name)))
            message_set_text(account, name, TEXT(""));
    }
    size_t cursor = 0;
    for (const struct text *limit; (limit = map_next(&editing->overrides, &cursor));)
        if (admits_covered(editing, member_name(editing->arena, LIMITS, *limit)))
            map_remove(&editing->overrides, *limit);
    note_written(editing, field);
}

static const char *clear_field(struct editing *editing, struct text field)
{
    struct text limit = field;
    if (text_is(field, ALL) || text_is(field, LIMITS)) {
        clear_covered(editing, field);
        return NULL;
    }
    if (text_take_prefix(&limit, LIMITS ".") && limit.size <= MAX_LIMIT_NAME_BYTES) {
        if (admits(editing, field))
            map_remove(&editing->overrides, limit);
        return NULL;
    }
    struct buffer names = {.arena = editing->arena};
    for (size_t i = 0; i < ACCOUNT_FIELD_COUNT; i++) {
        const char *name = account_fields[i].name;
        buffer_printf(&names, "%s, ", name);
        if (!text_names_field(field, name))
            continue;
        if (admits(editing, text_of(name)))
            message_set_text(editing->update->account, name, TEXT(""));
        return NULL;
    }
    return arena_printf(editing->arena, "clear: %s is not one of %slimits, limits.NAME and *",
                        quoted(editing->arena, field), buffer_string(&names));
}

static void set_fields(struct editing *editing)
{
    struct account_update *update = editing->update;
    const Account *write = update->write;
    for (size_t i = 0; i < ACCOUNT_FIELD_COUNT; i++) {
        const char *name = account_fields[i].name;
        struct text value = message_get_text(write, name);
        if (value.size && admits(editing, text_of(name)))
            message_set_text(update->account, name, value);
    }
    for (size_t i = 0; i < write->n_limits; i++)
        if (admits(editing, member_name(editing->arena, LIMITS, entry_key(write->limits[i]))))
            put_entry(&editing->overrides, write->limits[i]);
    for (size_t i = 0; i < write->n_keys; i++) {
        Key *key = write->keys[i];
        struct text name = text_or(from_wire(key->id), from_wire(key->hash));
        /* A revocation is never too late. */
        if (key->revoked || admits(editing, member_name(editing->arena, "keys", name)))
            *ARENA_PUSH(editing->arena, update->keys, update->key_count) = key;
    }
}

const char *account_update(struct account_update *update)
{
    struct arena *arena = update->arena;
    Account *account = update->account;
    const Account *write = update->write;
    if (MAX(MAX(write->n_limits, write->n_clear), write->n_as_of_by_field) > MAX_LIMITS)
        return arena_printf(arena, "limits: more than %d entries", MAX_LIMITS);
    struct editing editing = {
        .update = update,
        .arena = arena,
        .had = {.arena = arena},
        .given = {.arena = arena},
        .times = {.arena = arena},
        .overrides = index_entries(arena, (void *const *)account->limits, account->n_limits),
    };
    uint64_t latest_ms;
    const char *problem = optional_time_parse(arena, "as_of", write->as_of, &editing.as_of_ms);
    if (problem || (problem = optional_time_parse(arena, "as_of", account->as_of, &latest_ms)) ||
        (problem = read_times(account, latest_ms, &editing.had)) ||
        (problem = read_times(write, editing.as_of_ms, &editing.given)))
        return problem;
    if (!editing.had.count)
        raise_time(&editing.had, TEXT(ALL), latest_ms);
    const struct map *const sources[] = {&editing.had, &editing.given};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        size_t cursor = 0;
        for (const struct field_time *time; (time = map_next(sources[i], &cursor));)
            raise_time(&editing.times, time->field, time->as_of_ms);
    }

    account->name = write->name;
    for (size_t i = 0; !problem && i < write->n_clear; i++)
        problem = clear_field(&editing, from_wire(write->clear[i]));
    set_fields(&editing);
    if (!editing.applied_count && !update->n_late_fields &&
        !clears_all(write->clear, write->n_clear))
        note_written(&editing, TEXT(NAME));
    bool is_before_all =
        editing.as_of_ms && editing.as_of_ms < own_time_ms(&editing.had, TEXT(ALL));
    bool has_tried = update->n_late_fields || update->is_late_deletion;
    update->is_dropped =
        !update->key_count && (is_before_all || (has_tried && !editing.applied_count));
    if (update->is_late_deletion && !update->n_late_fields)
        *ARENA_PUSH(arena, update->late_fields, update->n_late_fields) = to_wire(TEXT(NAME));
    account->limits = (OverrideEntry **)list_entries(&editing.overrides, &account->n_limits);
    write_times(&editing, MAX(latest_ms, editing.as_of_ms), account);
    return problem;
}

static const char *clear_key_field(struct arena *arena, Key *key, struct map *attributes,
                                   struct text field)
{
    bool is_all = text_is(field, ALL);
    bool is_known = is_all;
    static const char *const names[] = {"expires", "disabled"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (is_all || text_is(field, names[i]))
            message_set_text(key, names[i], TEXT(""));
        is_known |= text_is(field, names[i]);
    }
    if (is_all || text_is(field, ATTRIBUTES))
        *attributes = (struct map){.arena = arena};
    else if (text_take_prefix(&field, ATTRIBUTES "."))
        map_remove(attributes, field);
    else if (!is_known)
        return arena_printf(arena,
                            "clear: %s is not one of expires, disabled, attributes, "
                            "attributes.NAME and *",
                            quoted(arena, field));
    return NULL;
}

const char *key_update(struct arena *arena, Key *key, const Key *write)
{
    static const char *const names[] = {"holder",   "id",     "hash",    "expires",
                                        "disabled", "prefix", "created", "counts_as"};
    struct map attributes = index_entries(arena, (void *const *)key->attributes, key->n_attributes);
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < write->n_clear; i++)
        problem = clear_key_field(arena, key, &attributes, from_wire(write->clear[i]));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct text value = message_get_text(write, names[i]);
        if (value.size)
            message_set_text(key, names[i], value);
    }
    key->revoked = write->revoked;
    for (size_t i = 0; i < write->n_attributes; i++)
        put_entry(&attributes, write->attributes[i]);
    key->attributes = (KeyAttribute **)list_entries(&attributes, &key->n_attributes);
    return problem;
}
