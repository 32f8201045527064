/* One row of the registry to write, and its form as a record. */
#pragma once

#include "manage/stored.h"

/* It has an account or a key. */
struct write {
    enum account_kind kind;
    struct stored_account *account;
    struct stored_key *key;
};

static inline struct stamp *write_stamp(const struct write *write)
{
    return write->key ? &write->key->stamp : &write->account->stamp;
}

/* Makes a new block. False if the record is not one that a write describes. */
bool write_from_record(struct arena *scratch, const Record *record, uint64_t row,
                       struct write *write);
void write_free(const struct write *write);

/* Borrows from the block. A deleted key has only its hash. */
Record *write_describe(struct arena *arena, const struct write *write);
