#include "manage/view.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/caller.h"
#include "manage/renames.h"
#include "policy/rate_text.h"

typedef Ration__V1__Value Value;

struct viewing {
    struct arena *arena;
    const struct policy *policy;
    uint64_t wall_ms;
    struct layers layers;
    struct caller caller; /* the holder; or for an org, a member with no record of its own */
    AccountView *view;
};

static bool is_given(struct arena *arena, const struct account *account,
                     const struct account_field *field)
{
    return account && account_field_format(arena, account, field).size;
}

/* The override that a view shows: the one in force, or else one that has lapsed. */
static const struct override *shown_override(struct layers layers, struct text limit,
                                             uint64_t wall_ms, bool *is_stored)
{
    const struct override *override = layers_find_override(layers, limit, wall_ms, is_stored);
    return override ? override : layers_find_override(layers, limit, 0, is_stored);
}

/* The stored fields over the file's. */
static struct account in_effect(struct arena *arena, struct layers layers, uint64_t wall_ms)
{
    struct account account = layers.stored ? *layers.stored : *layers.file;
    if (!layers.stored || !layers.file)
        return account;
    for (const struct account_field *field = account_fields;
         field < account_fields + ACCOUNT_FIELD_COUNT; field++)
        if (!is_given(arena, layers.stored, field))
            memcpy(account_member(&account, field), account_member(layers.file, field),
                   field->size);
    account.overrides = (struct overrides){0};
    const struct account *const sources[] = {layers.stored, layers.file};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const struct overrides *own = &sources[i]->overrides;
        bool is_stored;
        for (size_t j = 0; j < own->count; j++)
            if (shown_override(layers, own->items[j].limit, wall_ms, &is_stored) == &own->items[j])
                *ARENA_PUSH(arena, account.overrides.items, account.overrides.count) =
                    own->items[j];
    }
    overrides_sort(&account.overrides);
    return account;
}

static Account *describe_in_effect(struct arena *arena, struct layers layers,
                                   const struct account *account)
{
    Account *message = account_describe(arena, account);
    uint64_t as_of_ms =
        layers.stored ? ((const struct stored_account *)layers.stored)->as_of_ms : 0;
    if (as_of_ms)
        message->as_of = to_wire(timestamp_format(arena, as_of_ms));
    return message;
}

static void add_value(struct viewing *viewing, const char *field, struct text text,
                      const char *source, struct text in_file)
{
    if (!text.size)
        return;
    Value *value = MESSAGE_ADD(viewing->arena, viewing->view, values, DESCRIPTOR_OF(value));
    value->field = to_wire(text_of(field));
    value->value = to_wire(text);
    value->source = to_wire(text_of(source));
    value->hides = to_wire(text_equal(text, in_file) ? TEXT("") : in_file);
}

#define ADD_NOTE(viewing, ...)                           \
    STRING_ADD((viewing)->arena, (viewing)->view, notes, \
               arena_printf((viewing)->arena, __VA_ARGS__))

/* False if the plan in effect is the record's own, which is shown as any other field. */
static bool add_other_plan(struct viewing *viewing, enum account_kind kind)
{
    const struct chosen_plan *chosen = &viewing->caller.terms.own;
    if (chosen->source == (kind == ACCOUNT_HOLDER ? SOURCE_HOLDER : SOURCE_ORG))
        return false;
    add_value(viewing, "plan", chosen->plan ? chosen->plan->name : TEXT(""),
              chosen->source == SOURCE_ORG
                  ? arena_printf(viewing->arena, "org %.*s", TEXT_ARG(viewing->caller.org))
                  : "default_plan",
              TEXT(""));
    return true;
}

static void add_fields(struct viewing *viewing, enum account_kind kind,
                       const struct account *account)
{
    struct arena *arena = viewing->arena;
    const struct account *file = viewing->layers.file;
    for (const struct account_field *field = account_fields;
         field < account_fields + ACCOUNT_FIELD_COUNT; field++)
        if (field->type != FIELD_PLAN_NAME || !add_other_plan(viewing, kind))
            add_value(viewing, field->name, account_field_format(arena, account, field),
                      is_given(arena, viewing->layers.stored, field) ? "stored" : "file",
                      account_field_format(arena, file ? file : &no_account, field));
}

static struct text summarise_override(const struct viewing *viewing,
                                      const struct override *override)
{
    return override_summarise(viewing->arena, override, viewing->wall_ms);
}

static void add_overrides(struct viewing *viewing, const struct overrides *overrides)
{
    const struct layers file = {.file = viewing->layers.file};
    const struct layers stored = {.stored = viewing->layers.stored};
    for (size_t i = 0; i < overrides->count; i++) {
        struct text limit = overrides->items[i].limit;
        bool is_stored, unused;
        const struct override *shown =
            shown_override(viewing->layers, limit, viewing->wall_ms, &is_stored);
        const struct override *in_file =
            layers_find_override(file, limit, viewing->wall_ms, &unused);
        const struct override *lapsed =
            is_stored ? NULL : layers_find_override(stored, limit, 0, &unused);
        const char *field = arena_printf(viewing->arena, "limits.%.*s", TEXT_ARG(limit));
        add_value(viewing, field, summarise_override(viewing, shown), is_stored ? "stored" : "file",
                  in_file ? summarise_override(viewing, in_file) : TEXT(""));
        if (lapsed)
            ADD_NOTE(viewing, "the stored %s is %.*s, so the file's applies again", field,
                     TEXT_ARG(summarise_override(viewing, lapsed)));
    }
}

static bool has_lasting_override(const struct viewing *viewing, struct layers layers)
{
    const struct account *const sources[] = {layers.stored, layers.file};
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        for (size_t j = 0; sources[i] && j < sources[i]->overrides.count; j++)
            if (!override_has_lapsed(&sources[i]->overrides.items[j], viewing->wall_ms))
                return true;
    return false;
}

/* Without the gate, a cancellation can go unnoticed. */
static void add_subscription_notes(struct viewing *viewing, const struct account *account)
{
    const struct terms *terms = &viewing->caller.terms;
    const struct plan *default_plan = viewing->policy->default_plan;
    if (viewing->policy->requires_subscription ||
        !(terms->lapse || account->subscription.size || account->paid_until_ms))
        return;
    const char *lapse = terms->lapse
                            ? arena_printf(viewing->arena, "%s, but that has", terms->lapse)
                            : "a cancellation would have";
    if (!default_plan)
        ADD_NOTE(viewing,
                 "%s no effect: the policy has neither subscription.required nor a default_plan",
                 lapse);
    else if (terms->subscribed_plan == default_plan && terms->lapse)
        ADD_NOTE(viewing, "%s no effect: by these records, its plan is the default_plan anyway",
                 lapse);
    else if (terms->lapse)
        ADD_NOTE(viewing, "%s, so it has the default_plan %s in place of %s", terms->lapse,
                 default_plan->name.data, terms->subscribed_plan->name.data);
    if (default_plan && terms->lapse &&
        (has_lasting_override(viewing, terms->holder) || has_lasting_override(viewing, terms->org)))
        ADD_NOTE(viewing, "the lapse has no effect on overrides, but for `overage: allow`; clear "
                          "them to end them");
}

static void add_detail(struct buffer *out, const char *label, ProtobufCBinaryData value)
{
    if (value.len)
        buffer_printf(out, ", %s %.*s", label, TEXT_ARG(from_wire(value)));
}

static struct text summarise_key(struct arena *arena, const Key *key)
{
    struct buffer out = {.arena = arena};
    buffer_printf(&out, "%.19s...%s%s", (const char *)key->hash.data,
                  key->revoked ? ", revoked" : "", key->disabled ? ", disabled" : "");
    add_detail(&out, "expires", key->expires);
    for (size_t i = 0; i < key->n_attributes; i++)
        buffer_printf(&out, ", %.*s=%.*s", TEXT_ARG(from_wire(key->attributes[i]->key)),
                      TEXT_ARG(from_wire(key->attributes[i]->value)));
    return buffer_text(&out);
}

static void add_key(struct viewing *viewing, const struct api_key *key,
                    const struct api_key *hidden, const char *source)
{
    struct arena *arena = viewing->arena;
    AccountView *view = viewing->view;
    Key *message = *ARENA_PUSH(arena, view->account->keys, view->account->n_keys) =
        key->file_holder ? key_describe(arena, key)
                         : stored_key_describe(arena, (const struct stored_key *)key);
    add_value(viewing, arena_printf(arena, "keys.%.*s", TEXT_ARG(key->id)),
              summarise_key(arena, message), source,
              hidden ? summarise_key(arena, key_describe(arena, hidden)) : TEXT(""));
}

/* A stored key hides the file's by its hash, not by its id. */
static void add_keys(struct viewing *viewing, const struct directory *directory,
                     const struct policy *policy, struct layers layers)
{
    for (size_t i = 0; layers.file && i < layers.file->key_count; i++) {
        const struct api_key *key = &layers.file->keys[i];
        const struct api_key *stored = map_find(&directory->stored.keys, key->hash);
        if (!stored) {
            add_key(viewing, key, NULL, "file");
        } else {
            bool is_own = text_equal(stored->holder, key->holder);
            add_key(viewing, stored, key,
                    is_own ? "stored"
                           : arena_printf(viewing->arena, "stored, for %.*s",
                                          TEXT_ARG(stored->holder)));
        }
    }
    const struct stored_account *stored = (const struct stored_account *)layers.stored;
    for (const struct stored_key *key = stored ? LIST_FIRST(&stored->keys) : NULL; key;
         key = LIST_NEXT(key, link)) {
        const struct api_key *twin = map_find(&policy->accounts.keys, key->key.hash);
        if (!twin || twin->file_holder != layers.file)
            add_key(viewing, &key->key, NULL, "stored");
    }
}

/* As a call with nothing but the account's name would be judged. */
static struct caller caller_of(struct arena *arena, const struct directory *directory,
                               const struct policy *policy, enum account_kind kind,
                               struct text name, uint64_t wall_ms)
{
    struct caller caller = {0};
    Call call = RATION__V1__CALL__INIT;
    if (kind == ACCOUNT_HOLDER) {
        call.holder = to_wire(name);
        caller_identify(&caller, arena, &call, directory, policy, wall_ms);
    } else {
        caller.terms.org = directory_find(directory, policy, kind, name);
        terms_find(&caller.terms, &call, policy, wall_ms);
    }
    return caller;
}

AccountView *account_view(struct arena *arena, const struct directory *directory,
                          const struct policy *policy, enum account_kind kind, struct text name,
                          uint64_t wall_ms)
{
    struct layers layers = directory_find(directory, policy, kind, name);
    AccountView *view = message_new(arena, &DESCRIPTOR_OF(account_view));
    if (!layers.file && !layers.stored)
        return view;
    layers.stored = renames_for_showing(arena, policy, layers.stored);
    struct viewing viewing = {arena, policy, wall_ms, layers, .view = view};
    viewing.caller = caller_of(arena, directory, policy, kind, name, wall_ms);
    if (kind == ACCOUNT_HOLDER)
        view->gate_refusal = to_wire(text_of(viewing.caller.terms.gate_reason));
    struct account account = in_effect(arena, layers, wall_ms);
    view->account = describe_in_effect(arena, layers, &account);
    add_fields(&viewing, kind, &account);
    add_overrides(&viewing, &account.overrides);
    add_value(&viewing, "as_of", from_wire(view->account->as_of), "stored", TEXT(""));
    add_keys(&viewing, directory, policy, layers);
    add_subscription_notes(&viewing, &account);
    return view;
}

static void list_account(struct arena *arena, const struct directory *directory,
                         const struct policy *policy, const struct account_listing *listing,
                         struct layers layers, Ration__V1__AccountPage *page)
{
    layers.stored = renames_for_showing(arena, policy, layers.stored);
    struct account account = in_effect(arena, layers, listing->wall_ms);
    *ARENA_PUSH(arena, page->accounts, page->n_accounts) =
        describe_in_effect(arena, layers, &account);
    struct terms terms =
        caller_of(arena, directory, policy, listing->kind, account.name, listing->wall_ms).terms;
    if (terms.own.plan == terms.subscribed_plan)
        return;
    Ration__V1__AccountPage__LapsedEntry *entry =
        MESSAGE_ADD(arena, page, lapsed, DESCRIPTOR_OF(account_page__lapsed_entry));
    entry->key = to_wire(account.name);
    entry->value = to_wire(terms.own.plan->name);
}

void accounts_list(struct arena *arena, struct registry *registry,
                   const struct account_listing *listing, Ration__V1__AccountPage *page)
{
    const struct directory *directory = registry->directory;
    const struct policy *policy = directory_policy(directory);
    struct name_index *index =
        listing->org.size ? &registry->members : &registry->names[listing->kind];
    const char *prefix =
        listing->org.size ? arena_printf(arena, "%.*s%c", TEXT_ARG(listing->org), MEMBER_SEPARATOR)
                          : "";
    for (size_t place =
             name_index_seek(index, directory, policy,
                             arena_printf(arena, "%s%.*s", prefix, TEXT_ARG(listing->after)));
         place < index->count; place++) {
        struct text name = text_of(index->names[place]);
        if (!text_take_prefix(&name, prefix))
            return;
        struct layers layers = directory_find(directory, policy, listing->kind, name);
        if ((!layers.stored && !layers.file) ||
            (listing->org.size && !text_equal(LAYER_WITH(layers, org.size)->org, listing->org)))
            continue;
        if (page->n_accounts == listing->most) {
            page->next_page_token = page->accounts[listing->most - 1]->name;
            return;
        }
        list_account(arena, directory, policy, listing, layers, page);
    }
}
