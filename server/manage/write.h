/* One row of the registry to write, and its form as a record. */
#pragma once

#include "manage/stored.h"

/* It has an account, a key or a grant. */
struct write {
    enum account_kind kind;
    struct stored_account *account;
    struct stored_key *key;
    struct stored_grant *grant;
};

static inline struct stamp *write_stamp(const struct write *write)
{
    return write->key     ? &write->key->stamp
           : write->grant ? &write->grant->stamp
                          : &write->account->stamp;
}

static inline bool write_is_deletion(const struct write *write)
{
    return write->key ? !write->key->key.holder.size : write->account && write->account->is_deleted;
}

/* NULL for a key or a grant. */
static inline Account *record_account(const Record *record)
{
    return record->org ? record->org : record->holder;
}

uint32_t record_deletions(const Record *record);
void record_set_deletions(Record *record, uint32_t count);

/* Makes a new block. False if the record is not one that a write describes. */
bool write_from_record(struct arena *scratch, const Record *record, uint64_t row,
                       struct write *write);
void write_free(const struct write *write);

/* Whether they say the same, wherever they are stored. */
bool writes_agree(const struct write *a, const struct write *b);

/* Borrows from the block. A deleted key has only its hash. */
Record *write_describe(struct arena *arena, const struct write *write);
