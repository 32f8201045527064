#include "manage/audit.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/timestamp.h"
#include "manage/renames.h"

/* A record as fields by name, each a struct attribute. */
static void put_field(struct map *fields, const char *prefix, struct text name, struct text value)
{
    struct attribute *field = ARENA_NEW(fields->arena, struct attribute, 1);
    *field = (struct attribute){
        text_of(arena_printf(fields->arena, "%s%.*s", prefix, TEXT_ARG(name))), value};
    if (value.size)
        map_put(fields, field);
}

static void put_flag(struct map *fields, const char *name, bool is_set)
{
    put_field(fields, name, TEXT(""), is_set ? TEXT("true") : TEXT(""));
}

static void put_account(struct map *fields, const struct account *account)
{
    for (const struct account_field *field = account_fields;
         field < account_fields + ACCOUNT_FIELD_COUNT; field++)
        put_field(fields, field->name, TEXT(""),
                  account_field_format(fields->arena, account, field));
    for (size_t i = 0; i < account->overrides.count; i++)
        put_field(fields, "limits.", account->overrides.items[i].limit,
                  override_summarise(fields->arena, &account->overrides.items[i], 0));
}

/* The stored fields over the file's. */
static struct map account_fields_of(struct change *change, const struct account *file,
                                    const struct stored_account *stored)
{
    struct map fields = {.arena = change->arena};
    if (file)
        put_account(&fields, file);
    if (stored && !stored->is_deleted)
        put_account(&fields, renames_for_showing(change->arena, change->policy, &stored->account));
    put_flag(&fields, "stored", stored && !stored->is_deleted);
    return fields;
}

static struct map key_fields_of(struct change *change, const struct api_key *file,
                                const struct stored_key *stored)
{
    struct map fields = {.arena = change->arena};
    const struct api_key *key = stored && stored->key.holder.size ? &stored->key : file;
    if (!key)
        return fields;
    put_flag(&fields, "stored", key != file);
    put_flag(&fields, "disabled", key->is_disabled);
    put_flag(&fields, "revoked", key->is_revoked);
    put_field(&fields, "counts_as", TEXT(""), key->counts_as);
    put_field(&fields, "expires", TEXT(""),
              key->expires_ms ? timestamp_format(change->arena, key->expires_ms) : TEXT(""));
    for (size_t i = 0; i < key->attribute_count; i++)
        put_field(&fields, "attributes.", key->attributes[i].name, key->attributes[i].value);
    return fields;
}

static bool has_too(const struct map *fields, const struct attribute *field)
{
    const struct attribute *twin = map_find(fields, field->name);
    return twin && text_equal(twin->value, field->value);
}

static void add_differences(struct arena *arena, Event *event, struct map before, struct map after)
{
    struct attribute **fields = (struct attribute **)map_sorted(&before, arena, NULL);
    for (size_t i = 0; i < before.count; i++)
        if (!has_too(&after, fields[i]))
            PAIR_ADD(arena, event, before, DESCRIPTOR_OF(event__before_entry), fields[i]->name,
                     fields[i]->value);
    fields = (struct attribute **)map_sorted(&after, arena, NULL);
    for (size_t i = 0; i < after.count; i++)
        if (!has_too(&before, fields[i]))
            PAIR_ADD(arena, event, after, DESCRIPTOR_OF(event__after_entry), fields[i]->name,
                     fields[i]->value);
}

static void name_holder(struct change *change, Event *event, struct text holder)
{
    struct layers layers =
        directory_find(change->registry->directory, change->policy, ACCOUNT_HOLDER, holder);
    const struct stored_account *staged = map_find(&change->accounts[ACCOUNT_HOLDER], holder);
    event->holder = to_wire(holder);
    event->org = to_wire(
        text_or(staged ? staged->account.org : TEXT(""), LAYER_WITH(layers, org.size)->org));
}

static void name_account(struct change *change, Event *event, enum account_kind kind,
                         struct text name)
{
    if (kind == ACCOUNT_HOLDER)
        name_holder(change, event, name);
    else
        event->org = to_wire(name);
}

static void describe_account(struct change *change, Event *event, const struct write *write,
                             const struct write *old)
{
    struct text name = write->account->account.name;
    const struct account *file = map_find(&change->policy->accounts.by_name[write->kind], name);
    event->type = to_wire(TEXT("account.changed"));
    name_account(change, event, write->kind, name);
    add_differences(change->arena, event, account_fields_of(change, file, old->account),
                    account_fields_of(change, file, write->account));
}

static void describe_key(struct change *change, Event *event, const struct write *write,
                         const struct write *old)
{
    const struct api_key *file = map_find(&change->policy->accounts.keys, write->key->key.hash);
    const struct api_key *named =
        write_is_deletion(write) && old->key ? &old->key->key : &write->key->key;
    event->type = to_wire(TEXT("key.changed"));
    name_holder(change, event, named->holder);
    event->key_id = to_wire(named->id);
    add_differences(change->arena, event, key_fields_of(change, file, old->key),
                    key_fields_of(change, file, write->key));
}

static void describe_grant(struct change *change, Event *event, const struct stored_grant *grant)
{
    struct arena *arena = change->arena;
    struct buffer name = {.arena = arena};
    balance_name_write(&name, grant->limit_identity, grant_kind(grant), grant_account(grant));
    int64_t before = directory_find_credit(change->registry->directory, buffer_text(&name)).granted;
    event->type = to_wire(TEXT("credits.granted"));
    name_account(change, event, grant_kind(grant), grant_account(grant));
    event->limit = to_wire(policy_find_identity(change->policy, grant->limit_identity)->name);
    SET_OPTIONAL(event, amount, grant->amount);
    SET_OPTIONAL(event, grant_id, stored_grant_describe(arena, grant)->id);
    PAIR_ADD(arena, event, before, DESCRIPTOR_OF(event__before_entry), TEXT("granted"),
             text_of(arena_printf(arena, "%ld", before)));
    PAIR_ADD(arena, event, after, DESCRIPTOR_OF(event__after_entry), TEXT("granted"),
             text_of(arena_printf(arena, "%ld", before + grant->amount)));
}

/* Their keys all start with 0, which keeps them together, and so in order, in any store. */
static void add_event(struct change *change, Event *event, struct text actor, struct text id)
{
    struct registry *registry = change->registry;
    event->at_ms = change->wall_ms;
    event->actor = to_wire(actor);
    ArchiveEntry entry = RATION__V1__ARCHIVE_ENTRY__INIT;
    entry.event = event;
    registry->last_order = MAX(registry->last_order + 1, change->wall_ms * ORDERS_PER_MS);
    struct outbox_entry *posted =
        ARENA_PUSH(change->arena, change->events.items, change->events.count);
    *posted = (struct outbox_entry){.order = registry->last_order,
                                    .bytes = message_bytes(change->arena, &entry)};
    /* An id joins an import's batches for an hour at most, so its reuse cannot hide a later one. */
    char *out =
        put_integer((char *)posted->key.bytes + 1,
                    id.size ? hash_text(id, change->wall_ms / HOUR_MS) : random_number(), 8);
    put_integer(out, id.size ? hash_text(actor, 0) : random_number(), 3);
}

static bool is_last_of_its_record(const struct change *change, const struct write *write)
{
    return write->key ? map_find(&change->key_hashes, write->key->key.hash) == write->key
                      : write->grant || map_find(&change->accounts[write->kind],
                                                 write->account->account.name) == write->account;
}

void audit_change(struct change *change, struct text actor)
{
    for (size_t i = 0; i < change->write_count; i++) {
        const struct write *write = &change->writes[i];
        struct write old;
        if (!is_last_of_its_record(change, write) ||
            (registry_find_old(change->registry, write, &old) && writes_agree(&old, write)))
            continue;
        Event *event = message_new(change->arena, &DESCRIPTOR_OF(event));
        if (write->grant)
            describe_grant(change, event, write->grant);
        else
            (write->key ? describe_key : describe_account)(change, event, write, &old);
        /* Otherwise only an as_of has moved. */
        if (event->n_before || event->n_after)
            add_event(change, event, actor, TEXT(""));
    }
}

void audit_import(struct change *change, struct text actor, struct text id)
{
    if (!change->news_count)
        return;
    Event *event = message_new(change->arena, &DESCRIPTOR_OF(event));
    event->type = to_wire(TEXT("account.changed"));
    PAIR_ADD(change->arena, event, after, DESCRIPTOR_OF(event__after_entry), TEXT("imported"),
             TEXT("true"));
    if (!id.size)
        SET_OPTIONAL(event, records, change->news_count);
    add_event(change, event, actor, id);
}
