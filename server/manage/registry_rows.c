/* The records on disk, and the outbox that is written with them. */
#include "manage/registry.h"

#include "base/memory.h"

#include <assert.h>

struct scan {
    struct registry *registry;
    struct arena *arena;
    int table;
    uint64_t position;
    size_t most;
    Changes *rows;
};

struct row {
    int table;
    uint64_t removed; /* each is a row's number, or 0 */
    uint64_t written;
    struct text value;
};

struct unsaved_rows {
    struct arena arena; /* holds this too */
    struct row *rows;
    size_t count;
};

struct writing {
    const struct row *rows;
    size_t count;
};

static struct row row_of(struct arena *arena, const struct write *write, uint64_t old_row)
{
    int table = write->key                      ? TABLE_KEYS
                : write->grant                  ? TABLE_GRANTS
                : write->kind == ACCOUNT_HOLDER ? TABLE_HOLDERS
                                                : TABLE_ORGS;
    struct arena scratch = {0};
    const Record *record = write_describe(&scratch, write);
    struct text value = message_bytes(arena, record->key     ? (void *)record->key
                                             : record->grant ? (void *)record->grant
                                                             : record_account(record));
    arena_free(&scratch);
    return (struct row){table, old_row, write_stamp(write)->row, value};
}

static int write_rows(struct database_txn *txn, void *context)
{
    const struct writing *writing = context;
    int error = 0;
    for (const struct row *row = writing->rows; !error && row < writing->rows + writing->count;
         row++) {
        uint64_t storage;
        if (row->removed)
            error = database_delete(txn, row->table, database_number_key(row->removed, &storage));
        if (!error && row->written)
            error = database_put_checksummed(txn, row->table,
                                             database_number_key(row->written, &storage),
                                             row->value, row->written, 0);
    }
    return error;
}

static struct row outbox_row(struct arena *arena, const struct outbox_entry *entry)
{
    struct buffer value = {.arena = arena};
    buffer_add_bytes(&value, &entry->key, sizeof entry->key);
    buffer_add(&value, entry->bytes);
    return (struct row){TABLE_OUTBOX, .written = entry->order, .value = buffer_text(&value)};
}

int registry_write(struct registry *registry, const struct write *writes, size_t count,
                   struct outbox entries)
{
    struct arena arena = {0};
    struct row *rows = ARENA_NEW(&arena, struct row, count + entries.count);
    for (size_t i = 0; registry->folder && i < count; i++)
        rows[i] = row_of(&arena, &writes[i], 0);
    for (size_t i = 0; i < entries.count; i++)
        rows[count + i] = outbox_row(&arena, &entries.items[i]);
    int error = registry->folder ? database_write(registry->folder->database, write_rows,
                                                  &(struct writing){rows, count + entries.count})
                                 : 0;
    registry->may_have_outbox |= entries.count > 0;
    arena_free(&arena);
    for (size_t i = 0; !error && i < count; i++) {
        bool has_holder = registry_publish(registry, &writes[i]);
        assert(has_holder);
    }
    registry_end_puts(registry);
    return error;
}

struct outbox_reading {
    struct arena *arena;
    struct outbox *outbox;
};

static int read_outbox_row(void *context, struct text key, struct text value)
{
    const struct outbox_reading *reading = context;
    struct outbox_entry entry = {.order = database_key_number(key)};
    if (!database_take_checksum(&value, entry.order) || value.size < sizeof entry.key)
        return MDB_CORRUPTED;
    memcpy(&entry.key, value.data, sizeof entry.key);
    entry.bytes = arena_copy(reading->arena, text_skip(value, sizeof entry.key));
    *ARENA_PUSH(reading->arena, reading->outbox->items, reading->outbox->count) = entry;
    return 0;
}

static int read_outbox(struct database_txn *txn, void *reading)
{
    return database_scan(txn, TABLE_OUTBOX, TEXT(""), read_outbox_row, reading);
}

int registry_read_outbox(struct registry *registry, struct arena *arena, struct outbox *outbox)
{
    if (!atomic_exchange(&registry->may_have_outbox, false))
        return 0;
    size_t old_count = outbox->count;
    int error = database_read(registry->folder->database, read_outbox,
                              &(struct outbox_reading){arena, outbox});
    registry->may_have_outbox |= error || outbox->count > old_count;
    return error;
}

static int clear_outbox(struct database_txn *txn, void *through_order)
{
    uint64_t storage;
    return database_delete_range(txn, TABLE_OUTBOX, TEXT(""),
                                 database_number_key(*(uint64_t *)through_order + 1, &storage),
                                 SIZE_MAX, &(size_t){0});
}

int registry_clear_outbox(struct registry *registry, uint64_t through_order)
{
    return database_write(registry->folder->database, clear_outbox, &through_order);
}

bool registry_put(struct registry *registry, const struct write *write, uint64_t old_row)
{
    if (!registry_publish(registry, write))
        return false;
    pthread_mutex_lock(&registry->lock);
    if (!registry->unsaved) {
        struct arena arena = {0};
        registry->unsaved = ARENA_NEW(&arena, struct unsaved_rows, 1);
        registry->unsaved->arena = arena;
    }
    struct unsaved_rows *unsaved = registry->unsaved;
    *ARENA_PUSH(&unsaved->arena, unsaved->rows, unsaved->count) =
        row_of(&unsaved->arena, write, old_row);
    pthread_mutex_unlock(&registry->lock);
    return true;
}

static void free_unsaved(struct unsaved_rows **unsaved)
{
    if (*unsaved)
        arena_free(&(*unsaved)->arena);
    *unsaved = NULL;
}

void registry_drop_unsaved(struct registry *registry)
{
    free_unsaved(&registry->unsaved);
    free_unsaved(&registry->being_saved);
}

static int save_older(struct registry *registry)
{
    const struct unsaved_rows *older = registry->being_saved;
    int error = older ? database_write(registry->folder->database, write_rows,
                                       &(struct writing){older->rows, older->count})
                      : 0;
    if (!error)
        free_unsaved(&registry->being_saved);
    return error;
}

int registry_save(struct registry *registry)
{
    pthread_mutex_lock(&registry->saving);
    int error = save_older(registry);
    if (!error) {
        pthread_mutex_lock(&registry->lock);
        registry->being_saved = registry->unsaved;
        registry->unsaved = NULL;
        pthread_mutex_unlock(&registry->lock);
        error = save_older(registry);
    }
    pthread_mutex_unlock(&registry->saving);
    return error;
}

static Record *decode_row(struct arena *arena, int table, uint64_t row, struct text value)
{
    const char *problem;
    void *message = database_take_checksum(&value, row)
                        ? message_decode(arena,
                                         table == TABLE_KEYS     ? &DESCRIPTOR_OF(key)
                                         : table == TABLE_GRANTS ? &DESCRIPTOR_OF(credit)
                                                                 : &DESCRIPTOR_OF(account),
                                         value, &problem)
                        : NULL;
    Record *record = message_new(arena, &DESCRIPTOR_OF(record));
    record->org = table == TABLE_ORGS ? message : NULL;
    record->holder = table == TABLE_HOLDERS ? message : NULL;
    record->key = table == TABLE_KEYS ? message : NULL;
    record->grant = table == TABLE_GRANTS ? message : NULL;
    return message ? record : NULL;
}

static int load_row(void *context, struct text key, struct text value)
{
    struct scan *scan = context;
    struct arena arena = {0};
    uint64_t row = database_key_number(key);
    struct write write;
    bool is_loaded =
        write_from_record(&arena, decode_row(&arena, scan->table, row, value), row, &write);
    if (is_loaded && !(is_loaded = registry_publish(scan->registry, &write)))
        write_free(&write);
    arena_free(&arena);
    return is_loaded ? 0 : MDB_CORRUPTED;
}

static int load_rows(struct database_txn *txn, void *registry)
{
    int error = 0;
    for (struct scan scan = {registry, .table = TABLE_ORGS}; !error && scan.table <= TABLE_GRANTS;
         scan.table++)
        error = database_scan(txn, scan.table, TEXT(""), load_row, &scan);
    return error;
}

bool registry_load(struct registry *registry, struct directory *directory, struct folder *folder)
{
    *registry = (struct registry){
        .directory = directory,
        .folder = folder,
        .may_have_outbox = folder,
        .names = {[ACCOUNT_HOLDER].kind = ACCOUNT_HOLDER, [ACCOUNT_ORG].kind = ACCOUNT_ORG},
        .members = {.kind = ACCOUNT_HOLDER, .is_by_org = true}};
    bool is_loaded = !folder || folder_load(folder, load_rows, registry);
    registry_end_puts(registry);
    return is_loaded;
}

static int scan_row(void *context, struct text key, struct text value)
{
    struct scan *scan = context;
    uint64_t row = database_key_number(key);
    if (scan->rows->n_changes == scan->most) {
        scan->position = (uint64_t)scan->table << REGISTRY_ROW_BITS | row;
        return DATABASE_STOP;
    }
    Ration__V1__Change *change =
        MESSAGE_ADD(scan->arena, scan->rows, changes, DESCRIPTOR_OF(change));
    change->version = row;
    change->record = decode_row(scan->arena, scan->table, row, value);
    return change->record ? 0 : MDB_CORRUPTED;
}

static int scan_rows(struct database_txn *txn, void *context)
{
    struct scan *scan = context;
    uint64_t storage, first_row = scan->position & ((1ULL << REGISTRY_ROW_BITS) - 1);
    scan->table = MAX((int)(scan->position >> REGISTRY_ROW_BITS), TABLE_ORGS);
    scan->position =
        scan->table < TABLE_GRANTS ? (uint64_t)(scan->table + 1) << REGISTRY_ROW_BITS : 0;
    return scan->table > TABLE_GRANTS
               ? 0
               : database_scan(txn, scan->table, database_number_key(first_row, &storage), scan_row,
                               scan);
}

int registry_scan(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                  Changes *rows)
{
    struct scan scan = {registry, arena, 0, *position, most, rows};
    int error = registry_save(registry);
    if (!error)
        error = database_read(registry->folder->database, scan_rows, &scan);
    *position = scan.position;
    return error;
}
