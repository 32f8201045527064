#include "disk/folder.h"

#include "base/bytes.h"
#include "base/file.h"
#include "base/log.h"
#include "disk/damage.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_BYTES 4
#define WAY_OUT \
    "Restore a backup, or move the folder away to start with fresh budgets and no stored accounts"

static const char *const all_tables[] = {"meta", "journal", "orgs",   "holders",
                                         "keys", "grants",  "outbox", NULL};
/* Those of every format, for a reader, who cannot make the others. */
static const char *const oldest_tables[] = {"meta", "journal", "orgs", "holders", "keys", NULL};
static const char *const meta_table[] = {"meta", NULL};

const char *folder_file(struct folder *folder, const char *name)
{
    return arena_printf(&folder->arena, "%s/%s", folder->path, name);
}

static void guard(struct folder *folder)
{
    damage_guard(folder_file(folder, DATABASE_FILE), WAY_OUT);
}

static int write_secret(struct database_txn *txn, void *secret)
{
    return database_put(txn, TABLE_META, TEXT("secret"), (struct text){secret, SECRET_BYTES});
}

/* Only a write reads the list of free pages. It may fail for the disk's sake, which is no damage.
 */
static bool can_write(struct folder *folder)
{
    guard(folder);
    int error = database_write(folder->database, write_secret, folder->secret);
    return damage_unguard(error < 0 ? error : 0);
}

bool folder_load(struct folder *folder, database_fn *load, void *context)
{
    guard(folder);
    return damage_unguard(database_read(folder->database, load, context));
}

static int read_format(struct database_txn *txn, void *format)
{
    struct text value;
    int error = database_get(txn, TABLE_META, TEXT("format"), &value);
    if (!error && value.size != FORMAT_BYTES)
        return MDB_CORRUPTED;
    if (!error)
        *(uint64_t *)format = load_integer(value.data, FORMAT_BYTES);
    return error;
}

static int read_secret(struct database_txn *txn, void *secret)
{
    struct text value;
    int error = database_get(txn, TABLE_META, TEXT("secret"), &value);
    if (!error && value.size != SECRET_BYTES)
        return MDB_CORRUPTED;
    if (!error)
        text_put(secret, value);
    return error;
}

int folder_write_format(struct database_txn *txn, unsigned format)
{
    char bytes[FORMAT_BYTES];
    put_integer(bytes, format, sizeof bytes);
    return database_put(txn, TABLE_META, TEXT("format"), (struct text){bytes, sizeof bytes});
}

static int write_latest_format(struct database_txn *txn, void *unused)
{
    (void)unused;
    struct folder stored = {0};
    int error = read_format(txn, &stored.format);
    return error ? error
                 : folder_write_format(txn, folder_is_replicas(&stored) ? REPLICA_FORMAT
                                                                        : SINGLE_FORMAT);
}

bool folder_upgrade(struct folder *folder)
{
    int error = folder->format < SINGLE_FORMAT
                    ? database_write(folder->database, write_latest_format, NULL)
                    : 0;
    if (error)
        log_error("cannot write in %s: %s", folder->path, mdb_strerror(error));
    return !error;
}

static int write_first_meta(struct database_txn *txn, void *unused)
{
    (void)unused;
    char secret[SECRET_BYTES];
    randombytes_buf(secret, sizeof secret);
    int error = folder_write_format(txn, SINGLE_FORMAT);
    return error ? error : write_secret(txn, secret);
}

/* Reads nothing else and writes nothing, since another format may mean anything. */
static bool has_our_format(struct folder *folder, unsigned flags, bool may_be_replicas)
{
    struct database *database;
    guard(folder);
    int error = database_open(folder->path, meta_table, MDB_RDONLY | flags, &database);
    if (!error)
        error = database_read(database, read_format, &folder->format);
    database_close(database);
    if (!damage_unguard(error))
        return false;
    bool is_known = folder->format >= 1 && folder->format <= REPLICA_FORMAT;
    if (is_known && (may_be_replicas || !folder_is_replicas(folder)))
        return true;
    if (is_known)
        log_error(
            "%s has data format %lu: it is a replica's, whose budgets are in Valkey. Serve it "
            "with --valkey, or use another --data folder",
            folder->path, folder->format);
    else
        log_error(
            "%s has data format %lu, and this version of ration reads formats up to %d. Run the "
            "newer version that wrote it, or use another --data folder",
            folder->path, folder->format, REPLICA_FORMAT);
    return false;
}

static bool open_checked(struct folder *folder, unsigned flags)
{
    guard(folder);
    return damage_unguard(database_open(folder->path,
                                        flags & MDB_RDONLY ? oldest_tables : all_tables, flags,
                                        &folder->database)) &&
           folder_load(folder, read_secret, folder->secret);
}

/* Under another name first, so that a data file either is whole or is not there. */
static bool create_database(struct folder *folder)
{
    const char *draft = folder_file(folder, "data.new");
    unlink(draft);
    struct database *database;
    int error = database_open(draft, all_tables, MDB_NOSUBDIR | MDB_NOLOCK, &database);
    if (!error)
        error = database_write(database, write_first_meta, NULL);
    database_close(database);
    if (!error)
        error = file_rename_durably(draft, folder_file(folder, DATABASE_FILE));
    if (error)
        log_error("cannot write in %s: %s", folder->path, mdb_strerror(error));
    return !error;
}

static bool lock_folder(struct folder *folder)
{
    int error = file_make_folders(folder->path);
    folder->fd = error ? -1 : open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd >= 0 && flock(folder->fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    error = error ? error : errno;
    if (error == EWOULDBLOCK)
        log_error("%s is in use by another ration server; stop it, or use another --data folder",
                  folder->path);
    else
        log_error("cannot use the data folder %s: %s", folder->path, strerror(error));
    return false;
}

bool folder_open(struct folder *folder, const char *path, bool is_for_replica)
{
    *folder = (struct folder){.path = path};
    if (!lock_folder(folder))
        return false;
    const char *data_file = folder_file(folder, DATABASE_FILE);
    struct stat data;
    bool is_missing = stat(data_file, &data) != 0;
    /* The ring is made second, so it shows that there once was a database. */
    if (is_missing ? access(folder_file(folder, RING_FILE), F_OK) == 0 : data.st_size == 0) {
        damage_report(data_file, is_missing ? "it is missing" : "it is empty", WAY_OUT);
        return false;
    }
    return (!is_missing || create_database(folder)) &&
           has_our_format(folder, MDB_NOLOCK, is_for_replica) && open_checked(folder, 0) &&
           can_write(folder);
}

bool folder_open_database(struct folder *folder, const char *path, unsigned flags)
{
    *folder = (struct folder){.path = path, .fd = -1};
    return has_our_format(folder, flags & MDB_NOLOCK, true) && open_checked(folder, flags);
}

void folder_close(struct folder *folder)
{
    database_close(folder->database);
    if (folder->path && folder->fd >= 0)
        close(folder->fd);
    arena_free(&folder->arena);
    *folder = (struct folder){0};
}
