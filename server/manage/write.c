#include "manage/write.h"

#include <stdlib.h>

uint32_t record_deletions(const Record *record)
{
    return record->key     ? record->key->deletions
           : record->grant ? 0
                           : record_account(record)->deletions;
}

void record_set_deletions(Record *record, uint32_t count)
{
    Account *account = record_account(record);
    if (account) {
        account->deletions = count;
        account->has_deletions_case = count ? RATION__V1__ACCOUNT__HAS_DELETIONS_DELETIONS : 0;
    } else if (record->key) {
        record->key->deletions = count;
        record->key->has_deletions_case = count ? RATION__V1__KEY__HAS_DELETIONS_DELETIONS : 0;
    }
}

bool write_from_record(struct arena *scratch, const Record *record, uint64_t row,
                       struct write *write)
{
    if (!record || !(record->org || record->holder || record->key || record->grant))
        return false;
    const char *problem;
    *write = (struct write){.kind = record->org ? ACCOUNT_ORG : ACCOUNT_HOLDER};
    if (record->grant)
        write->grant = stored_grant_create(scratch, record->grant, &problem);
    else if (!record->key)
        write->account = stored_account_create(scratch, record_account(record), &problem);
    else if (record->key->holder.len)
        write->key = stored_key_create(scratch, record->key, &problem);
    else
        write->key = stored_key_create_deleted(record->key);
    if (!write->key && !write->account && !write->grant)
        return false;
    write_stamp(write)->row = row;
    write_stamp(write)->deletions = record_deletions(record);
    return true;
}

void write_free(const struct write *write)
{
    free(write->key);
    free(write->account);
    free(write->grant);
}

Record *write_describe(struct arena *arena, const struct write *write)
{
    Record *record = message_new(arena, &DESCRIPTOR_OF(record));
    if (write->key)
        record->key = stored_key_describe(arena, write->key);
    else if (write->grant)
        record->grant = stored_grant_describe(arena, write->grant);
    else
        *(write->kind == ACCOUNT_ORG ? &record->org : &record->holder) =
            stored_account_describe(arena, write->account);
    record_set_deletions(record, write_stamp(write)->deletions);
    return record;
}

static struct text content_of(struct arena *arena, const struct write *write)
{
    Record *record = write_describe(arena, write);
    record_set_deletions(record, 0);
    return message_bytes(arena, record);
}

bool writes_agree(const struct write *a, const struct write *b)
{
    struct arena arena = {0};
    bool do_agree = text_equal(content_of(&arena, a), content_of(&arena, b));
    arena_free(&arena);
    return do_agree;
}
