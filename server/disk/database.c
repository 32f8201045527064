#include "disk/database.h"

#include "base/bounds.h"
#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

#define FIRST_MAP_BYTES (64 * MIB)

struct database {
    /* Resizing and reopening both need every transaction of the process to have ended. */
    pthread_mutex_t lock;
    MDB_env *env;
    char *folder;
    const char *const *names;
    unsigned flags;
    MDB_dbi tables[MAX_TABLES];
};

static struct text text_of_value(MDB_val value)
{
    return (struct text){value.mv_data, value.mv_size};
}

static int open_tables(struct database_txn *txn, void *context)
{
    struct database *database = context;
    unsigned flags = database->flags & MDB_RDONLY ? 0 : MDB_CREATE;
    int error = 0;
    for (size_t i = 0; !error && database->names[i]; i++)
        error = mdb_dbi_open(txn->txn, database->names[i], flags, &database->tables[i]);
    return error;
}

static int run_once(struct database *database, unsigned flags, database_fn *run, void *context)
{
    struct database_txn txn = {.tables = database->tables};
    int error = mdb_txn_begin(database->env, NULL, flags, &txn.txn);
    if (error)
        return error;
    error = run(&txn, context);
    if (!error)
        return mdb_txn_commit(txn.txn);
    mdb_txn_abort(txn.txn);
    return error;
}

static int run_growing(struct database *database, unsigned flags, database_fn *run, void *context)
{
    for (;;) {
        int error = run_once(database, flags, run, context);
        if (error != MDB_MAP_FULL && error != MDB_MAP_RESIZED)
            return error;
        MDB_envinfo info;
        mdb_env_info(database->env, &info);
        error = mdb_env_set_mapsize(database->env, info.me_mapsize * 2);
        if (error)
            return error;
    }
}

static void disconnect(struct database *database)
{
    mdb_env_close(database->env);
    database->env = NULL;
}

static int read_nothing(struct database_txn *txn, void *unused)
{
    (void)txn, (void)unused;
    return 0;
}

static int connect_env(struct database *database)
{
    int error = mdb_env_create(&database->env);
    if (error)
        return error;
    mdb_env_set_maxdbs(database->env, MAX_TABLES);
    mdb_env_set_mapsize(database->env, FIRST_MAP_BYTES); /* LMDB raises it to what is in use */
    error = mdb_env_open(database->env, database->folder, database->flags | MDB_NOTLS, 0600);
    if (!error)
        error = run_growing(database, database->flags & MDB_RDONLY, open_tables, database);
    /* This claims the process's id as a reader's, before a backup in another container can. */
    if (!error)
        run_once(database, MDB_RDONLY, read_nothing, NULL);
    if (error)
        disconnect(database);
    return error;
}

static int run_locked(struct database *database, unsigned flags, database_fn *run, void *context)
{
    pthread_mutex_lock(&database->lock);
    int error = database->env ? 0 : connect_env(database);
    if (!error) {
        /* A backup that was killed would pin old pages for ever. */
        if (!(flags & MDB_RDONLY))
            mdb_reader_check(database->env, NULL);
        error = run_growing(database, flags, run, context);
        /* A failed write may leave the environment refusing all further work. */
        if (!(flags & MDB_RDONLY) && (error > 0 || error == MDB_PANIC))
            disconnect(database);
    }
    pthread_mutex_unlock(&database->lock);
    return error;
}

int database_open(const char *folder, const char *const *tables, unsigned flags,
                  struct database **database)
{
    *database = must(malloc(sizeof **database));
    **database = (struct database){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .folder = must(strdup(folder)),
        .names = tables,
        .flags = flags,
    };
    int error = connect_env(*database);
    if (error) {
        database_close(*database);
        *database = NULL;
    }
    return error;
}

void database_close(struct database *database)
{
    if (!database)
        return;
    disconnect(database);
    free(database->folder);
    free(database);
}

int database_read(struct database *database, database_fn *read, void *context)
{
    return run_locked(database, MDB_RDONLY, read, context);
}

int database_write(struct database *database, database_fn *write, void *context)
{
    return run_locked(database, 0, write, context);
}

bool database_is_short(struct database *database)
{
    MDB_envinfo info;
    MDB_stat pages;
    int fd;
    struct stat file;
    return mdb_env_info(database->env, &info) || mdb_env_stat(database->env, &pages) ||
           mdb_env_get_fd(database->env, &fd) || fstat(fd, &file) ||
           (size_t)file.st_size <= info.me_last_pgno * pages.ms_psize;
}

int database_copy(struct database *database, int fd)
{
    pthread_mutex_lock(&database->lock);
    int error;
    do
        error = mdb_env_copyfd2(database->env, fd, MDB_CP_COMPACT);
    while (error == MDB_MAP_RESIZED && mdb_env_set_mapsize(database->env, 0) == 0);
    pthread_mutex_unlock(&database->lock);
    return error;
}

static MDB_val value_of(struct text text)
{
    return (MDB_val){text.size, (void *)text.data};
}

int database_get(struct database_txn *txn, int table, struct text key, struct text *value)
{
    MDB_val raw_key = value_of(key);
    MDB_val raw_value = {0};
    int error = mdb_get(txn->txn, txn->tables[table], &raw_key, &raw_value);
    *value = text_of_value(raw_value);
    return error;
}

int database_put(struct database_txn *txn, int table, struct text key, struct text value)
{
    MDB_val raw_key = value_of(key);
    MDB_val raw_value = value_of(value);
    return mdb_put(txn->txn, txn->tables[table], &raw_key, &raw_value, 0);
}

bool database_take_checksum(struct text *value, uint64_t seed)
{
    if (value->size < CHECKSUM_BYTES)
        return false;
    uint64_t checksum = load_integer(value->data, CHECKSUM_BYTES);
    *value = text_skip(*value, CHECKSUM_BYTES);
    return checksum == hash_text(*value, seed);
}

int database_put_checksummed(struct database_txn *txn, int table, struct text key,
                             struct text payload, uint64_t seed, unsigned flags)
{
    MDB_val raw_key = value_of(key);
    MDB_val value = {CHECKSUM_BYTES + payload.size, NULL};
    int error = mdb_put(txn->txn, txn->tables[table], &raw_key, &value, MDB_RESERVE | flags);
    if (!error)
        text_put(put_integer(value.mv_data, hash_text(payload, seed), CHECKSUM_BYTES), payload);
    return error;
}

int database_delete(struct database_txn *txn, int table, struct text key)
{
    MDB_val raw_key = value_of(key);
    int error = mdb_del(txn->txn, txn->tables[table], &raw_key, NULL);
    return error == MDB_NOTFOUND ? 0 : error;
}

int database_scan(struct database_txn *txn, int table, struct text first, database_visit_fn *visit,
                  void *context)
{
    MDB_cursor *cursor;
    int error = mdb_cursor_open(txn->txn, txn->tables[table], &cursor);
    if (error)
        return error;
    MDB_val key = value_of(first);
    MDB_val value;
    for (MDB_cursor_op step = first.size ? MDB_SET_RANGE : MDB_FIRST; !error; step = MDB_NEXT) {
        error = mdb_cursor_get(cursor, &key, &value, step);
        if (!error)
            error = visit(context, text_of_value(key), text_of_value(value));
    }
    mdb_cursor_close(cursor);
    return error == MDB_NOTFOUND || error == DATABASE_STOP ? 0 : error;
}

int database_scan_back(struct database_txn *txn, int table, struct text end,
                       database_visit_fn *visit, void *context)
{
    MDB_cursor *cursor;
    int error = mdb_cursor_open(txn->txn, txn->tables[table], &cursor);
    if (error)
        return error;
    MDB_val key = value_of(end), value;
    for (MDB_cursor_op step = mdb_cursor_get(cursor, &key, &value, MDB_SET_RANGE) ? MDB_LAST
                                                                                  : MDB_PREV;
         !error; step = MDB_PREV) {
        error = mdb_cursor_get(cursor, &key, &value, step);
        if (!error)
            error = visit(context, text_of_value(key), text_of_value(value));
    }
    mdb_cursor_close(cursor);
    return error == MDB_NOTFOUND || error == DATABASE_STOP ? 0 : error;
}

int database_delete_range(struct database_txn *txn, int table, struct text first, struct text end,
                          size_t most, size_t *deleted)
{
    MDB_cursor *cursor;
    int error = mdb_cursor_open(txn->txn, txn->tables[table], &cursor);
    if (error)
        return error;
    for (*deleted = 0; !error && *deleted < most; ++*deleted) {
        MDB_val key = value_of(first);
        error = mdb_cursor_get(cursor, &key, NULL, first.size ? MDB_SET_RANGE : MDB_FIRST);
        if (error || text_compare(text_of_value(key), end) >= 0)
            break;
        error = mdb_cursor_del(cursor, 0);
    }
    mdb_cursor_close(cursor);
    return error == MDB_NOTFOUND ? 0 : error;
}

uint64_t database_table_bytes(struct database_txn *txn, int table)
{
    MDB_stat stat = {0};
    mdb_stat(txn->txn, txn->tables[table], &stat);
    return (stat.ms_branch_pages + stat.ms_leaf_pages + stat.ms_overflow_pages) * stat.ms_psize;
}
