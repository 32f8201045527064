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
#include <unistd.h>

#define TABLE 0
#define MINUTE_AND_KIND_BYTES 9
#define WITH_NAME_BYTES 17
/* Past every row. */
#define BOOKMARK_KEY TEXT("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF bookmark")
/* The minute before which allowed callers' rows have been dropped. */
#define TRIMMED_KEY TEXT("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF trimmed")
/* When it last wrote. */
#define ALIVE_KEY TEXT("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF alive")
/* The start and end of each of the latest. */
#define OUTAGES_KEY TEXT("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF outages")
#define KEPT_OUTAGES 200
/* They tell `usage` the plan of a holder's last call. */
#define LEAST_ALLOWED_MINUTES 2
#define ROWS_BETWEEN_PAUSES 1000
#define DELETED_AT_ONCE 1024
#define MAX_DELETED_PER_WRITE 400000

static const char *const tables[] = {"activity", NULL};

struct adding {
    const struct history_entry *entries;
    size_t count;
    uint64_t wall_ms;
    uint64_t oldest_ms;
    uint64_t max_bytes;
    struct text bookmark;
};

struct scanning {
    const struct history_query *query;
    struct text prefix;
    uint64_t next_minute; /* of the first key past the prefix */
    uint64_t minute;
    size_t row_count; /* since the last pause */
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
    if (kind == ROW_NEAR)
        return from_wire(row->cause);
    if (kind >= ROW_ORG_CALLS)
        return from_wire(row->member_of);
    return from_wire(kind == ROW_IP_REFUSED || kind == ROW_IP_ALLOWED || kind > ROW_REFUSAL
                         ? row->ip
                         : row->holder);
}

/* Its key follows all rows. */
struct last_use {
    char key[8 + 1 + 16];
    uint64_t time_ms;
};

static struct last_use last_use_of(struct text holder, struct text key_id)
{
    struct last_use use = {"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFFk", 0};
    put_integer(put_integer(use.key + 9, hash_text(holder, 0), 8), hash_text(key_id, 0), 8);
    return use;
}

static int read_last_use(struct database_txn *txn, void *context)
{
    struct last_use *use = context;
    struct text value;
    int error = database_get(txn, TABLE, (struct text){use->key, sizeof use->key}, &value);
    use->time_ms = error ? 0 : database_key_number(value);
    return error == MDB_NOTFOUND ? 0 : error;
}

int history_read_last_use(struct database *database, struct text holder, struct text key_id,
                          uint64_t *time_ms)
{
    struct last_use use = last_use_of(holder, key_id);
    int error = database_read(database, read_last_use, &use);
    *time_ms = use.time_ms;
    return error;
}

/* Only once an hour, since these writes are scattered. */
static int note_use(struct database_txn *txn, const ActivityRow *row)
{
    struct last_use use = last_use_of(from_wire(row->holder), from_wire(row->key_id));
    uint64_t time_ms = row->at_ms + row->last_call_ms, storage;
    int error = read_last_use(txn, &use);
    return error || time_ms < use.time_ms + HOUR_MS
               ? error
               : database_put(txn, TABLE, (struct text){use.key, sizeof use.key},
                              database_number_key(time_ms, &storage));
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
        sum.spent += before->spent;
        sum.used_percent = MAX(sum.used_percent, before->used_percent);
        sum.request_id = before->request_id.len ? before->request_id : sum.request_id;
    }
    if (before && before->last_call_ms > sum.last_call_ms) {
        sum.last_call_ms = before->last_call_ms;
        sum.plan = before->plan;
        sum.org = before->org;
        sum.subscription = before->subscription;
        sum.member_of = before->member_of;
        sum.detail = before->detail;
        sum.until_ms = before->until_ms;
    }
    error = database_put(txn, TABLE, key, message_bytes(&arena, &sum));
    arena_free(&arena);
    return error || !sum.known_key || entry->kind > ROW_REFUSAL ? error : note_use(txn, &sum);
}

static int note_minute(void *minute, struct text key, struct text value)
{
    (void)value;
    *(uint64_t *)minute = database_key_number(key);
    return DATABASE_STOP;
}

static int read_reach(struct database_txn *txn, void *context)
{
    uint64_t first = UINT64_MAX;
    struct text trimmed = {0};
    int error = database_scan(txn, TABLE, TEXT(""), note_minute, &first);
    if (!error)
        error = database_get(txn, TABLE, TRIMMED_KEY, &trimmed);
    first = first == UINT64_MAX ? 0 : first;
    *(struct history_reach *)context = (struct history_reach){
        first * MINUTE_MS,
        MAX(first, error || !first ? 0 : database_key_number(trimmed)) * MINUTE_MS};
    return error == MDB_NOTFOUND ? 0 : error;
}

int history_read_reach(struct database *database, struct history_reach *reach)
{
    return database_read(database, read_reach, reach);
}

static bool is_too_large(struct database_txn *txn, const struct adding *adding)
{
    return database_table_bytes(txn, TABLE) > adding->max_bytes;
}

/* Whole minutes of them, from the oldest on. Adds to `*total`. */
static int drop_allowed_rows(struct database_txn *txn, const struct adding *adding, size_t *total)
{
    struct history_reach reach;
    int error = read_reach(txn, &reach);
    uint64_t end = adding->wall_ms / MINUTE_MS + 1 - LEAST_ALLOWED_MINUTES;
    uint64_t minute = MAX(reach.allowed_from_ms, adding->oldest_ms) / MINUTE_MS, storage;
    for (; !error && minute < end && *total < MAX_DELETED_PER_WRITE && is_too_large(txn, adding);
         minute++) {
        static const unsigned ranges[][2] = {{ROW_HOLDER_ALLOWED, ROW_REFUSAL},
                                             {ROW_ORG_CALLS, ROW_KINDS}};
        for (size_t i = 0, deleted; !error && i < COUNT_OF(ranges); i++, *total += deleted) {
            struct history_key first = make_key(minute, ranges[i][0], TEXT(""), 0),
                               past = make_key(minute, ranges[i][1], TEXT(""), 0);
            error = database_delete_range(
                txn, TABLE, (struct text){first.bytes, MINUTE_AND_KIND_BYTES},
                (struct text){past.bytes, MINUTE_AND_KIND_BYTES}, SIZE_MAX, &deleted);
        }
    }
    return error ? error
                 : database_put(txn, TABLE, TRIMMED_KEY,
                                database_number_key(MIN(minute, end), &storage));
}

static int add_entries(struct database_txn *txn, void *context)
{
    const struct adding *adding = context;
    int error =
        adding->bookmark.size ? database_put(txn, TABLE, BOOKMARK_KEY, adding->bookmark) : 0;
    error = error ? error
                  : database_put(txn, TABLE, ALIVE_KEY,
                                 database_number_key(adding->wall_ms, &(uint64_t){0}));
    for (size_t i = 0; !error && i < adding->count; i++)
        error = add_entry(txn, &adding->entries[i]);
    size_t total = 0;
    if (!error && is_too_large(txn, adding))
        error = drop_allowed_rows(txn, adding, &total);
    for (size_t deleted = 1; !error && deleted && total < MAX_DELETED_PER_WRITE; total += deleted) {
        uint64_t storage,
            end = is_too_large(txn, adding) ? UINT64_MAX : adding->oldest_ms / MINUTE_MS;
        error = database_delete_range(txn, TABLE, TEXT(""), database_number_key(end, &storage),
                                      DELETED_AT_ONCE, &deleted);
    }
    return error;
}

static int compare_entries(const void *a, const void *b)
{
    return memcmp(&((const struct history_entry *)a)->key, &((const struct history_entry *)b)->key,
                  sizeof(struct history_key));
}

static struct history_entry keyed(enum row_kind kind, const ActivityRow *row)
{
    uint64_t rest_hash =
        hash_text(from_wire(row->key_id), hash_text(from_wire(row->cause), row->status));
    if (kind >= ROW_REFUSAL)
        rest_hash = hash_text(from_wire(row->holder), rest_hash + row->at_ms);
    if (kind == ROW_NEAR)
        rest_hash = hash_text(from_wire(row->detail), hash_text(from_wire(row->ip), rest_hash));
    return (struct history_entry){
        kind, row, make_key(row->at_ms / MINUTE_MS, kind, name_of(kind, row), rest_hash)};
}

int history_add(struct database *database, const struct history_entry *entries, size_t count,
                uint64_t wall_ms, uint64_t max_bytes, struct text bookmark)
{
    struct history_entry *all = must(reallocarray(NULL, 2 * count + 1, sizeof *all)), *end = all;
    for (const struct history_entry *entry = entries; entry < entries + count; entry++) {
        *end++ = keyed(entry->kind, entry->row);
        if (entry->row->member_of.len &&
            (entry->kind == ROW_HOLDER_ALLOWED || entry->kind == ROW_HOLDER_REFUSED))
            *end++ = keyed(ROW_ORG_CALLS, entry->row);
    }
    qsort(all, (size_t)(end - all), sizeof *all, compare_entries);
    uint64_t oldest_ms = wall_ms - MIN(wall_ms, MAX_ACTIVITY_DAYS * DAY_MS);
    int error = database_write(
        database, add_entries,
        &(struct adding){all, (size_t)(end - all), wall_ms, oldest_ms, max_bytes, bookmark});
    free(all);
    return error;
}

static int note_start(struct database_txn *txn, void *wall_ms)
{
    struct text alive, old = {0};
    int error = database_get(txn, TABLE, ALIVE_KEY, &alive);
    if (error)
        return error == MDB_NOTFOUND ? 0 : error;
    database_get(txn, TABLE, OUTAGES_KEY, &old);
    struct buffer outages = {0};
    buffer_add(&outages,
               text_skip(old, old.size - MIN(old.size, sizeof(uint64_t[KEPT_OUTAGES][2]))));
    buffer_add_integer(&outages, database_key_number(alive), sizeof(uint64_t));
    buffer_add_integer(&outages, *(uint64_t *)wall_ms, sizeof(uint64_t));
    error = database_put(txn, TABLE, OUTAGES_KEY, buffer_text(&outages));
    buffer_free(&outages);
    return error ? error
                 : database_put(txn, TABLE, ALIVE_KEY,
                                database_number_key(*(uint64_t *)wall_ms, &(uint64_t){0}));
}

int history_note_start(struct database *database, uint64_t wall_ms)
{
    return database_write(database, note_start, &wall_ms);
}

static int read_outages(struct database_txn *txn, void *out)
{
    struct text outages = {0};
    int error = database_get(txn, TABLE, OUTAGES_KEY, &outages);
    buffer_add(out, outages);
    return error == MDB_NOTFOUND ? 0 : error;
}

int history_read_outages(struct database *database, struct arena *arena, uint64_t from_ms,
                         Ration__V1__Activity *activity)
{
    struct buffer outages = {.arena = arena};
    int error = database_read(database, read_outages, &outages);
    struct text rest = buffer_text(&outages);
    for (uint64_t start_ms, end_ms; take_integer(&rest, sizeof start_ms, &start_ms) &&
                                    take_integer(&rest, sizeof end_ms, &end_ms);) {
        if (end_ms < from_ms)
            continue;
        Ration__V1__Outage *outage = MESSAGE_ADD(arena, activity, outages, DESCRIPTOR_OF(outage));
        outage->from_ms = start_ms;
        outage->to_ms = end_ms;
    }
    return error;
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
    scanning->row_count++;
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

static int scan_minute(struct database_txn *txn, void *context)
{
    struct scanning *scanning = context;
    const struct history_query *query = scanning->query;
    int error = 0;
    scanning->next_minute = UINT64_MAX;
    for (unsigned kind = 0; kind < ROW_KINDS && !error && !scanning->is_stopped; kind++) {
        if (!(query->kinds >> kind & 1))
            continue;
        struct history_key key = make_key(scanning->minute, kind, query->name, 0);
        scanning->prefix =
            (struct text){key.bytes, query->name.size && kind > ROW_OTHERS ? WITH_NAME_BYTES
                                                                           : MINUTE_AND_KIND_BYTES};
        error = database_scan(txn, TABLE, scanning->prefix, visit_row, scanning);
    }
    scanning->prefix = TEXT("");
    return error;
}

/* Transactions take turns, so a long scan lets others in between its minutes. */
int history_scan(struct database *database, const struct history_query *query)
{
    struct scanning scanning = {.query = query, .minute = query->from_ms / MINUTE_MS};
    int error = 0;
    while (!error && !scanning.is_stopped && scanning.minute <= query->to_ms / MINUTE_MS) {
        error = database_read(database, scan_minute, &scanning);
        scanning.minute = MAX(scanning.minute + 1, scanning.next_minute);
        if (scanning.row_count >= ROWS_BETWEEN_PAUSES) {
            usleep(1);
            scanning.row_count = 0;
        }
    }
    return error;
}
