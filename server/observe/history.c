/* A key is the minute, the kind, a hash of the name and a hash of the rest, so that a caller's rows
 * of one minute are adjacent and the oldest rows come first. */
#include "observe/history.h"

#include "base/bounds.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "disk/damage.h"

#include <stdlib.h>

#define TABLE 0
#define MINUTE_AND_KIND_BYTES 9
#define WITH_NAME_BYTES 17
/* Past every row. */
#define BOOKMARK_KEY TEXT("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF bookmark")
#define DELETED_AT_ONCE 1024
#define MAX_DELETED_PER_WRITE 400000

static const char *const tables[] = {"activity", NULL};

struct adding {
    const struct history_entry *entries;
    size_t count;
    uint64_t oldest_ms;
    uint64_t max_bytes;
    struct text bookmark;
};

struct scanning {
    const struct history_query *query;
    struct text prefix;
    uint64_t next_minute; /* of the first key past the prefix */
    bool is_stopped;
};

static int touch(void *context, struct text key, struct text value)
{
    *(volatile uint64_t *)context = hash_text(key, hash_text(value, 0));
    return 0;
}

static int read_everything(struct database_txn *txn, void *unused)
{
    (void)unused;
    return database_scan(txn, TABLE, TEXT(""), touch, &(uint64_t){0});
}

static int write_mark(struct database_txn *txn, void *unused)
{
    (void)unused;
    int error = database_put(txn, TABLE, TEXT("\xFF"), TEXT(""));
    return error ? error : database_delete(txn, TABLE, TEXT("\xFF"));
}

struct database *history_open(const char *folder, unsigned flags)
{
    struct arena arena = {0};
    struct database *database = NULL;
    damage_guard(arena_printf(&arena, "%s/" DATABASE_FILE, folder),
                 "It holds only activity, so delete its folder and start again");
    int error = flags & MDB_RDONLY ? 0 : file_make_folders(folder);
    if (!error)
        error = database_open(folder, tables, flags, &database);
    /* If the file was cut, find that out now rather than crash while serving. */
    if (!error && !(flags & MDB_RDONLY) && database_is_short(database) &&
        !(error = database_read(database, read_everything, NULL)))
        database_write(database, write_mark, NULL);
    if (!damage_unguard(error)) {
        database_close(database);
        database = NULL;
    }
    arena_free(&arena);
    return database;
}

static struct history_key make_key(uint64_t minute, unsigned kind, struct text name,
                                   uint64_t rest_hash)
{
    struct history_key key;
    uint64_t storage;
    char *out = text_put(key.bytes, database_number_key(minute, &storage));
    *out++ = (char)kind;
    put_integer(put_integer(out, hash_text(name, 0), 8), rest_hash, 8);
    return key;
}

static struct text name_of(enum row_kind kind, const ActivityRow *row)
{
    if (kind == ROW_REFUSAL)
        return from_wire(row->request_id);
    return from_wire(kind == ROW_IP_REFUSED || kind == ROW_IP_ALLOWED ? row->ip : row->holder);
}

static int add_entry(struct database_txn *txn, const struct history_entry *entry)
{
    struct text key = {entry->key.bytes, sizeof entry->key.bytes};
    struct text stored;
    int error = database_get(txn, TABLE, key, &stored);
    if (error && error != MDB_NOTFOUND)
        return error;
    struct arena arena = {0};
    const char *problem;
    const ActivityRow *before =
        error ? NULL : message_decode(&arena, &DESCRIPTOR_OF(activity_row), stored, &problem);
    ActivityRow sum = *entry->row;
    if (before) {
        sum.allowed += before->allowed;
        sum.refused += before->refused;
        sum.request_id = before->request_id.len ? before->request_id : sum.request_id;
    }
    if (before && before->last_call_ms > sum.last_call_ms) {
        sum.last_call_ms = before->last_call_ms;
        sum.plan = before->plan;
        sum.org = before->org;
        sum.subscription = before->subscription;
    }
    error = database_put(txn, TABLE, key, message_bytes(&arena, &sum));
    arena_free(&arena);
    return error;
}

static int add_entries(struct database_txn *txn, void *context)
{
    const struct adding *adding = context;
    int error =
        adding->bookmark.size ? database_put(txn, TABLE, BOOKMARK_KEY, adding->bookmark) : 0;
    for (size_t i = 0; !error && i < adding->count; i++)
        error = add_entry(txn, &adding->entries[i]);
    size_t deleted = 1;
    for (size_t total = 0; !error && deleted && total < MAX_DELETED_PER_WRITE; total += deleted) {
        uint64_t storage;
        bool is_too_large = database_table_bytes(txn, TABLE) > adding->max_bytes;
        error = database_delete_before(
            txn, TABLE,
            database_number_key(is_too_large ? UINT64_MAX : adding->oldest_ms / MINUTE_MS,
                                &storage),
            DELETED_AT_ONCE, &deleted);
    }
    return error;
}

static int compare_entries(const void *a, const void *b)
{
    return memcmp(&((const struct history_entry *)a)->key, &((const struct history_entry *)b)->key,
                  sizeof(struct history_key));
}

int history_add(struct database *database, struct history_entry *entries, size_t count,
                uint64_t wall_ms, uint64_t max_bytes, struct text bookmark)
{
    for (struct history_entry *entry = entries; entry < entries + count; entry++) {
        const ActivityRow *row = entry->row;
        uint64_t rest_hash =
            hash_text(from_wire(row->key_id), hash_text(from_wire(row->cause), row->status));
        if (entry->kind == ROW_REFUSAL)
            rest_hash = hash_text(from_wire(row->holder), rest_hash + row->at_ms);
        entry->key =
            make_key(row->at_ms / MINUTE_MS, entry->kind, name_of(entry->kind, row), rest_hash);
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    uint64_t oldest_ms = wall_ms - MIN(wall_ms, MAX_ACTIVITY_DAYS * DAY_MS);
    return database_write(database, add_entries,
                          &(struct adding){entries, count, oldest_ms, max_bytes, bookmark});
}

static int read_bookmark(struct database_txn *txn, void *out)
{
    struct text bookmark;
    int error = database_get(txn, TABLE, BOOKMARK_KEY, &bookmark);
    buffer_add(out, bookmark);
    return error == MDB_NOTFOUND ? 0 : error;
}

int history_read_bookmark(struct database *database, struct buffer *out)
{
    return database_read(database, read_bookmark, out);
}

static int visit_row(void *context, struct text key, struct text value)
{
    struct scanning *scanning = context;
    const struct history_query *query = scanning->query;
    if (key.size < scanning->prefix.size ||
        memcmp(key.data, scanning->prefix.data, scanning->prefix.size) != 0) {
        scanning->next_minute = MIN(scanning->next_minute, database_key_number(key));
        return DATABASE_STOP;
    }
    struct arena arena = {0};
    const char *problem;
    const ActivityRow *row = message_decode(&arena, &DESCRIPTOR_OF(activity_row), value, &problem);
    enum row_kind kind = (enum row_kind)key.data[MINUTE_AND_KIND_BYTES - 1];
    /* Two names may share a hash. */
    if (row &&
        (scanning->prefix.size < WITH_NAME_BYTES || text_equal(name_of(kind, row), query->name)))
        scanning->is_stopped = !query->visit(query->context, row);
    arena_free(&arena);
    return scanning->is_stopped ? DATABASE_STOP : 0;
}

static int scan_minutes(struct database_txn *txn, void *context)
{
    const struct history_query *query = context;
    struct scanning scanning = {.query = query};
    int error = 0;
    for (uint64_t minute = query->from_ms / MINUTE_MS; minute <= query->to_ms / MINUTE_MS;
         minute = MAX(minute + 1, scanning.next_minute)) {
        scanning.next_minute = UINT64_MAX;
        for (unsigned kind = 0; kind <= ROW_REFUSAL && !error && !scanning.is_stopped; kind++) {
            if (!(query->kinds >> kind & 1))
                continue;
            struct history_key key = make_key(minute, kind, query->name, 0);
            scanning.prefix = (struct text){key.bytes, query->name.size && kind > ROW_OTHERS
                                                           ? WITH_NAME_BYTES
                                                           : MINUTE_AND_KIND_BYTES};
            error = database_scan(txn, TABLE, scanning.prefix, visit_row, &scanning);
        }
    }
    return error;
}

int history_scan(struct database *database, const struct history_query *query)
{
    return database_read(database, scan_minutes, (void *)query);
}
