/* Plans, orgs and holders. */
#include "policy/reader.h"

#include "base/bounds.h"
#include "base/hash.h"

struct key_place {
    struct text hash;
    struct place place;
};

static void read_override(struct reader *reader, const struct entry *entry, enum account_kind kind,
                          bool is_accounts, struct override *override)
{
    const struct node *rate = entry->value, *concurrent = NULL, *burst = NULL, *until = NULL,
                      *overage = NULL;
    if (entry->value->kind == NODE_MAP)
        read_fields(reader, entry->value, "an override",
                    (const struct field[]){{"rate", &rate},
                                           {"concurrent", &concurrent},
                                           {"burst", &burst},
                                           {"until", &until},
                                           {"overage", &overage},
                                           {0}});
    if (rate ? concurrent != NULL : !concurrent && !overage)
        COMPLAIN(reader, entry->key, "the override of %s needs a `rate` or else `concurrent`",
                 QUOTE(reader, entry->key));
    bool is_read = read_rate(reader, rate, &override->rate) ||
                   read_concurrent(reader, concurrent, &override->rate);
    read_amount(reader, burst, 1, MAX_AMOUNT, &override->rate.capacity);
    read_time(reader, until, &override->until_ms);

    const struct limit *limit =
        read_reference(reader, entry->key, "limit", &reader->policy->limits_by_name);
    if (!limit)
        return;
    override->limit = limit->name;
    const char *problem = limit_check_override(limit, override, kind);
    if (problem && (is_read || limit->algorithm != &concurrency))
        COMPLAIN(reader, entry->key, "cannot override %s: %s", QUOTE(reader, entry->key), problem);
    read_overage(reader, overage, limit, is_accounts, &override->overage);
}

static void read_overrides(struct reader *reader, const struct node *node, enum account_kind kind,
                           bool is_accounts, struct overrides *overrides)
{
    const struct entry *entries;
    overrides->count = read_map(reader, node, "`limits`", &entries);
    overrides->items = ARENA_NEW(reader->arena, struct override, overrides->count);
    for (size_t i = 0; i < overrides->count; i++)
        read_override(reader, &entries[i], kind, is_accounts, &overrides->items[i]);
    overrides_sort(overrides);
}

void read_plans(struct reader *reader, const struct node *node)
{
    const struct entry *entries;
    size_t count = read_map(reader, node, "`plans`", &entries);
    for (size_t i = 0; i < count; i++) {
        const struct node *paid, *limits;
        read_fields(reader, entries[i].value, "a plan",
                    (const struct field[]){{"paid", &paid}, {"limits", &limits}, {0}});
        struct plan *plan = ARENA_NEW(reader->arena, struct plan, 1);
        plan->is_paid = true;
        read_name(reader, entries[i].key, &plan->name);
        plan->identity = hash_text(plan->name, 0);
        read_bool(reader, paid, &plan->is_paid);
        read_overrides(reader, limits, ACCOUNT_ORG, false, &plan->overrides);
        map_put(&reader->policy->plans, plan);
    }
}

static void read_key_attributes(struct reader *reader, const struct node *node, struct api_key *key)
{
    const struct entry *entries;
    key->attribute_count = read_map(reader, node, "`attributes`", &entries);
    if (key->attribute_count > MAX_ATTRIBUTES)
        COMPLAIN(reader, node, "a key has at most %d attributes", MAX_ATTRIBUTES);
    key->attributes = ARENA_NEW(reader->arena, struct attribute, key->attribute_count);
    for (size_t i = 0; i < key->attribute_count; i++) {
        struct attribute *attribute = &key->attributes[i];
        read_name(reader, entries[i].key, &attribute->name);
        if (read_text(reader, entries[i].value, "a value", &attribute->value))
            attribute->value = arena_copy(reader->arena, attribute->value);
    }
}

static void read_key_hash(struct reader *reader, const struct node *node, struct api_key *key)
{
    struct text text;
    if (!read_text(reader, node, "a key's hash", &text))
        return;
    const char *problem = key_hash_parse(text, key->hash_bytes);
    if (problem) {
        COMPLAIN(reader, node, "%s", problem);
        reader->problems.items[reader->problems.count - 1].hides_line = true;
        return;
    }
    key->hash = (struct text){(const char *)key->hash_bytes, KEY_HASH_BYTES};
    struct key_place *here = ARENA_NEW(reader->scratch, struct key_place, 1);
    *here = (struct key_place){key->hash, node_place(node)};
    const struct key_place *other = map_put(&reader->key_places, here);
    const struct api_key *twin = map_put(&reader->policy->accounts.keys, key);
    if (other)
        COMPLAIN(reader, node, "duplicate key hash; it is also the key %s of %s, on line %u",
                 quoted(reader->scratch, twin->id), quoted(reader->scratch, twin->holder),
                 other->place.line);
}

static void read_keys(struct reader *reader, const struct node *node, struct account *holder)
{
    const struct entry *entries;
    holder->key_count = read_map(reader, node, "`keys`", &entries);
    holder->keys = ARENA_NEW(reader->arena, struct api_key, holder->key_count);
    for (size_t i = 0; i < holder->key_count; i++) {
        const struct node *hash = entries[i].value, *expires = NULL, *disabled = NULL,
                          *attributes = NULL;
        if (hash->kind == NODE_MAP)
            read_fields(reader, hash, "a key",
                        (const struct field[]){{"hash", &hash},
                                               {"expires", &expires},
                                               {"disabled", &disabled},
                                               {"attributes", &attributes},
                                               {0}});
        if (!hash)
            COMPLAIN(reader, entries[i].key, "the key %s needs a `hash`",
                     QUOTE(reader, entries[i].key));
        struct api_key *key = &holder->keys[i];
        key->holder = holder->name;
        key->file_holder = holder;
        read_name(reader, entries[i].key, &key->id);
        read_key_hash(reader, hash, key);
        read_time(reader, expires, &key->expires_ms);
        read_bool(reader, disabled, &key->is_disabled);
        read_key_attributes(reader, attributes, key);
    }
}

static void read_account_field(struct reader *reader, const struct node *node,
                               const struct account_field *field, struct account *account)
{
    void *member = account_member(account, field);
    const struct text *declared = NULL;
    bool is_on;
    switch (field->type) {
    case FIELD_ORG_NAME:
        declared =
            read_reference(reader, node, "org", &reader->policy->accounts.by_name[ACCOUNT_ORG]);
        break;
    case FIELD_PLAN_NAME:
        declared = read_reference(reader, node, "plan", &reader->policy->plans);
        break;
    case FIELD_TEXT:
        read_name(reader, node, member);
        break;
    case FIELD_END_TIME:
    case FIELD_START_TIME:
        if (read_time(reader, node, member))
            account_time_parse(field, node->text, member);
        break;
    case FIELD_SETTING:
        if (read_bool(reader, node, &is_on))
            *(enum setting *)member = is_on ? SETTING_ON : SETTING_OFF;
    }
    if (declared)
        *(struct text *)member = *declared;
}

static void read_account(struct reader *reader, const struct node *node, enum account_kind kind,
                         struct account *account)
{
    const struct node *values[ACCOUNT_FIELD_COUNT] = {0}, *limits, *keys = NULL;
    struct field fields[ACCOUNT_FIELD_COUNT + 3] = {0};
    size_t count = 0;
    bool is_holder = kind == ACCOUNT_HOLDER;
    for (size_t i = 0; i < ACCOUNT_FIELD_COUNT; i++)
        if (is_holder || account_fields[i].type != FIELD_ORG_NAME)
            fields[count++] = (struct field){account_fields[i].name, &values[i]};
    fields[count++] = (struct field){"limits", &limits};
    fields[count] = (struct field){is_holder ? "keys" : NULL, &keys};
    read_fields(reader, node, is_holder ? "a holder" : "an org", fields);
    for (size_t i = 0; i < ACCOUNT_FIELD_COUNT; i++)
        read_account_field(reader, values[i], &account_fields[i], account);
    read_overrides(reader, limits, kind, true, &account->overrides);
    read_keys(reader, keys, account);
}

void read_accounts(struct reader *reader, const struct node *node, enum account_kind kind)
{
    const struct entry *entries;
    size_t count =
        read_map(reader, node, kind == ACCOUNT_HOLDER ? "`holders`" : "`orgs`", &entries);
    for (size_t i = 0; i < count; i++) {
        struct account *account = ARENA_NEW(reader->arena, struct account, 1);
        read_name(reader, entries[i].key, &account->name);
        read_account(reader, entries[i].value, kind, account);
        map_put(&reader->policy->accounts.by_name[kind], account);
    }
}
