#include "manage/transfer.h"

#include "base/escape.h"
#include "base/memory.h"
#include "wire/field.h"

/* Each frees what the next may need: an ended key its id, and a holder's record its org. */
static const struct pass {
    enum folder_table table;
    bool takes_live;
    bool takes_ended;
} passes[] = {
    {TABLE_ORGS, .takes_live = true},  {TABLE_HOLDERS, true, true},
    {TABLE_KEYS, .takes_ended = true}, {TABLE_KEYS, .takes_live = true},
    {TABLE_ORGS, .takes_ended = true}, {TABLE_GRANTS, .takes_live = true},
};

static bool has_ended(const Record *record)
{
    if (record->key)
        return record->key->revoked || !record->key->holder.len;
    return !record->grant && record_account(record)->deleted;
}

/* So that it replaces what an older copy has, rather than adding to it. */
static void make_whole(struct arena *arena, Record *record)
{
    Account *account = record_account(record);
    Key *key = record->key;
    record_set_deletions(record, 0);
    if (account && !account->deleted) {
        STRING_ADD(arena, account, clear, "*");
    } else if (key && key->holder.len) {
        STRING_ADD(arena, key, clear, "*");
        message_set_text(key, "disabled", key->disabled ? TEXT("true") : TEXT("false"));
    } else if (key) {
        message_set_text(key, "disabled", TEXT(""));
        message_set_text(key, "deleted", TEXT("true"));
    } else if (record->grant) {
        record->grant->has_identity_case = RATION__V1__CREDIT__HAS_IDENTITY__NOT_SET;
    }
}

int export_page(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                Records *page)
{
    const uint64_t row_mask = (1ULL << REGISTRY_ROW_BITS) - 1;
    size_t number = *position >> REGISTRY_ROW_BITS;
    uint64_t row = *position & row_mask;
    int error = 0;
    for (size_t seen = 0; !error && seen < most && number < COUNT_OF(passes); number += !row) {
        const struct pass *pass = &passes[number];
        uint64_t place = (uint64_t)pass->table << REGISTRY_ROW_BITS | row;
        Changes rows = RATION__V1__CHANGES__INIT;
        error = registry_scan(registry, arena, &place, most - seen, &rows);
        row = place & row_mask;
        seen += rows.n_changes;
        for (size_t i = 0; !error && i < rows.n_changes; i++) {
            Record *record = rows.changes[i]->record;
            /* A limit can go only once its balances are 0. */
            if (record->grant && !policy_find_identity(directory_policy(registry->directory),
                                                       record->grant->identity))
                continue;
            if (has_ended(record) ? pass->takes_ended : pass->takes_live)
                make_whole(arena, *ARENA_PUSH(arena, page->records, page->n_records) = record);
        }
    }
    *position = number < COUNT_OF(passes) ? number << REGISTRY_ROW_BITS | row : 0;
    return error;
}

void skipped_add_name(struct skipped_accounts *skipped, enum account_kind kind, struct text name)
{
    struct text *copy = ARENA_NEW(&skipped->arena, struct text, 1);
    *copy = arena_copy(&skipped->arena, text_trim(name));
    skipped->names[kind].arena = &skipped->arena;
    if (copy->size)
        map_put(&skipped->names[kind], copy);
}

void skipped_add(struct skipped_accounts *skipped, const Record *record)
{
    if (record->org)
        skipped_add_name(skipped, ACCOUNT_ORG, from_wire(record->org->name));
    if (record->holder)
        skipped_add_name(skipped, ACCOUNT_HOLDER, from_wire(record->holder->name));
}

static const char *check_owner(const struct skipped_accounts *skipped, struct arena *arena,
                               enum account_kind kind, ProtobufCBinaryData owner)
{
    return map_find(&skipped->names[kind], from_wire(owner))
               ? arena_printf(arena, "%s: the record of %s was skipped, so this one is too",
                              account_kind_names[kind], quoted(arena, from_wire(owner)))
               : NULL;
}

const char *skipped_check(const struct skipped_accounts *skipped, struct arena *arena,
                          const Record *record)
{
    if (record->key)
        return has_ended(record) ? NULL
                                 : check_owner(skipped, arena, ACCOUNT_HOLDER, record->key->holder);
    const Account *holder = record->holder;
    const char *problem = holder ? check_owner(skipped, arena, ACCOUNT_ORG, holder->org) : NULL;
    return problem || !holder || !holder->n_keys
               ? problem
               : check_owner(skipped, arena, ACCOUNT_HOLDER, holder->name);
}

static enum change_result import_record(struct change *change, const Record *record)
{
    if (!record->org + !record->holder + !record->key + !record->grant != 3) {
        change->problem = "a record has one of org, holder, key and grant";
        return CHANGE_INVALID;
    }
    if (record->grant)
        return change_grant(change, record->grant, &(const struct limit *){NULL});
    if (record->key)
        return record->key->deleted ? change_repeat_key_deletion(change, record->key)
                                    : change_set_key(change, record->key, NULL);
    const Account *account = record_account(record);
    return (account->deleted ? change_repeat_deletion : change_set_account)(
        change, record->org ? ACCOUNT_ORG : ACCOUNT_HOLDER, account);
}

void import_records(struct change *change, const Records *records, Ration__V1__ImportResult *result)
{
    struct skipped_accounts skipped = {0};
    change->is_import = true;
    for (size_t i = 0; i < records->n_records; i++) {
        const Record *record = records->records[i];
        size_t news_count = change->news_count;
        change->problem = skipped_check(&skipped, change->arena, record);
        enum change_result outcome =
            change->problem ? CHANGE_INVALID : import_record(change, record);
        result->applied += outcome == CHANGE_STAGED;
        result->unchanged += outcome == CHANGE_STAGED && change->news_count == news_count;
        result->created_holders += outcome == CHANGE_STAGED && record->key &&
                                   !record->key->deleted && change->has_created_holder;
        result->dropped += outcome == CHANGE_DROPPED;
        if (!change_has_problem(outcome))
            continue;
        skipped_add(&skipped, record);
        Ration__V1__ImportResult__Problem *problem =
            MESSAGE_ADD(change->arena, result, problems, DESCRIPTOR_OF(import_result__problem));
        problem->index = (uint32_t)i;
        problem->message = to_wire(text_of(change->problem));
    }
    arena_free(&skipped.arena);
}
