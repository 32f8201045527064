#include "manage/write.h"

#include <stdlib.h>

bool write_from_record(struct arena *scratch, const Record *record, uint64_t row,
                       struct write *write)
{
    if (!record || !(record->org || record->holder || record->key))
        return false;
    const char *problem;
    *write = (struct write){.kind = record->org ? ACCOUNT_ORG : ACCOUNT_HOLDER};
    if (!record->key)
        write->account =
            stored_account_create(scratch, record->org ? record->org : record->holder, &problem);
    else if (record->key->holder.len)
        write->key = stored_key_create(scratch, record->key, &problem);
    else
        write->key = stored_key_create_deleted(record->key);
    if (!write->key && !write->account)
        return false;
    write_stamp(write)->row = row;
    return true;
}

void write_free(const struct write *write)
{
    free(write->key ? (void *)write->key : write->account);
}

Record *write_describe(struct arena *arena, const struct write *write)
{
    Record *record = message_new(arena, &DESCRIPTOR_OF(record));
    if (write->key)
        record->key = stored_key_describe(arena, write->key);
    else
        *(write->kind == ACCOUNT_ORG ? &record->org : &record->holder) =
            stored_account_describe(arena, write->account);
    return record;
}
