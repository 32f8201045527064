/* An LMDB environment whose map grows by itself and which is reopened after a failed write.
 * Any thread; transactions take turns. Errors are LMDB's, for mdb_strerror(). */
#pragma once

#include "base/text.h"

#include <endian.h>
#include <lmdb.h>

#define DATABASE_FILE "data.mdb"
#define LOCK_FILE "lock.mdb"
#define MAX_TABLES 8
#define CHECKSUM_BYTES 8

struct database;

struct database_txn {
    MDB_txn *txn;
    const MDB_dbi *tables; /* in the order of their names */
};

/* Returns 0 to commit. A write may be run again. */
typedef int database_fn(struct database_txn *txn, void *context);

/* `tables` ends in NULL and must outlive the database. Unless `flags` has MDB_RDONLY, the files and
 * tables that are missing are made. */
int database_open(const char *folder, const char *const *tables, unsigned flags,
                  struct database **database);
void database_close(struct database *database);

int database_read(struct database *database, database_fn *read, void *context);
/* On disk when it returns 0. */
int database_write(struct database *database, database_fn *write, void *context);
/* Whether the file ends before its last page. That can be harmless: the page may be a free one. */
bool database_is_short(struct database *database);
/* Writes a compact, consistent copy to an open file. */
int database_copy(struct database *database, int fd);

/* A value lasts until the transaction ends or writes. */
int database_get(struct database_txn *txn, int table, struct text key, struct text *value);
int database_put(struct database_txn *txn, int table, struct text key, struct text value);
/* LMDB has no checksums of its own. `flags` are mdb_put()'s. */
int database_put_checksummed(struct database_txn *txn, int table, struct text key,
                             struct text payload, uint64_t seed, unsigned flags);
/* Leaves the payload in `*value`. False if it is damaged. */
bool database_take_checksum(struct text *value, uint64_t seed);
/* A missing key is no error. */
int database_delete(struct database_txn *txn, int table, struct text key);

#define DATABASE_STOP (-1)
/* Returns 0 to go on, DATABASE_STOP, or an error. */
typedef int database_visit_fn(void *context, struct text key, struct text value);
/* Visits the keys from `first` on, in order. */
int database_scan(struct database_txn *txn, int table, struct text first, database_visit_fn *visit,
                  void *context);
/* Visits the keys before `end`, from the last down. */
int database_scan_back(struct database_txn *txn, int table, struct text end,
                       database_visit_fn *visit, void *context);
/* Deletes up to `most` keys from `first` on that sort before `end`, and sets `*deleted` to how
 * many. */
int database_delete_range(struct database_txn *txn, int table, struct text first, struct text end,
                          size_t most, size_t *deleted);
/* The size of the pages that hold a table. */
uint64_t database_table_bytes(struct database_txn *txn, int table);

/* Big-endian, so that LMDB's order is that of the numbers. */
static inline struct text database_number_key(uint64_t number, uint64_t *storage)
{
    *storage = htobe64(number);
    return (struct text){(const char *)storage, sizeof *storage};
}

static inline uint64_t database_key_number(struct text key)
{
    uint64_t storage = 0;
    memcpy(&storage, key.data, key.size < sizeof storage ? key.size : sizeof storage);
    return be64toh(storage);
}
