#include "manage/registry.h"

#include "base/memory.h"

#include <stdlib.h>

/* A position in an export is a table and a row. */
#define ROW_BITS 56

struct scan {
    struct registry *registry;
    struct arena *arena;
    int table;
    uint64_t position;
    size_t most;
    Records *records;
};

struct writing {
    const struct write *writes;
    size_t count;
};

struct stored_account *registry_find(const struct registry *registry, enum account_kind kind,
                                     struct text name)
{
    struct stored_account *found = map_find(&registry->directory->stored.by_name[kind], name);
    return found ? found : map_find(&registry->deleted[kind], name);
}

static void retire(struct buffer *retired, void *block)
{
    if (block)
        buffer_add_bytes(retired, (const void *)&block, sizeof block);
}

static void publish_account(struct registry *registry, const struct write *write,
                            struct buffer *retired)
{
    struct stored_account *account = write->account;
    struct text name = account->account.name;
    struct stored_account *old = registry_find(registry, write->kind, name);
    struct map *live = &registry->directory->stored.by_name[write->kind];
    struct map *deleted = &registry->deleted[write->kind];
    if (!write->is_removal) {
        account->keys.lh_first = old ? LIST_FIRST(&old->keys) : NULL;
        if (!LIST_EMPTY(&account->keys))
            LIST_FIRST(&account->keys)->link.le_prev = &account->keys.lh_first;
        map_put(account->is_deleted ? deleted : live, account);
    }
    if (write->is_removal || account->is_deleted)
        map_remove(live, name);
    if (write->is_removal || !account->is_deleted)
        map_remove(deleted, name);
    retire(retired, old);
}

/* False if the key has no holder's record to belong to. */
static bool publish_key(struct registry *registry, const struct write *write,
                        struct buffer *retired)
{
    struct stored_key *key = write->key;
    struct stored_account *holder = registry_find(registry, ACCOUNT_HOLDER, key->key.holder);
    if (!holder)
        return false;
    struct map *by_hash = &registry->directory->stored.keys;
    struct stored_key *old =
        write->is_removal ? map_remove(by_hash, key->key.hash) : map_put(by_hash, key);
    if (old && !old->key.is_revoked)
        map_remove(&registry->key_slots, old->slot);
    if (old)
        LIST_REMOVE(old, link);
    if (!write->is_removal && !key->key.is_revoked)
        map_put(&registry->key_slots, &key->slot);
    if (!write->is_removal)
        LIST_INSERT_HEAD(&holder->keys, key, link);
    retire(retired, old);
    return true;
}

static int table_of(const struct write *write)
{
    return write->key ? TABLE_KEYS : write->kind == ACCOUNT_HOLDER ? TABLE_HOLDERS : TABLE_ORGS;
}

static uint64_t *row_of(const struct write *write)
{
    return write->key ? &write->key->row : &write->account->row;
}

static int write_rows(struct database_txn *txn, void *context)
{
    const struct writing *writing = context;
    int error = 0;
    for (const struct write *write = writing->writes;
         !error && write < writing->writes + writing->count; write++) {
        uint64_t storage;
        struct text key = database_number_key(*row_of(write), &storage);
        if (write->is_removal) {
            error = database_delete(txn, table_of(write), key);
            continue;
        }
        struct arena arena = {0};
        struct buffer value = {.arena = &arena};
        message_encode(&value, write->key ? (void *)key_describe(&arena, &write->key->key)
                                          : stored_account_describe(&arena, write->account));
        error = database_put_checksummed(txn, table_of(write), key, buffer_text(&value),
                                         *row_of(write), 0);
        arena_free(&arena);
    }
    return error;
}

int registry_write(struct registry *registry, const struct write *writes, size_t count,
                   struct buffer *retired)
{

    int error =
        database_write(registry->folder->database, write_rows, &(struct writing){writes, count});
    for (size_t i = 0; !error && i < count; i++) {
        if (writes[i].key)
            publish_key(registry, &writes[i], retired);
        else
            publish_account(registry, &writes[i], retired);
    }
    return error;
}

void registry_reclaim(struct registry *registry, struct buffer *retired)
{
    for (size_t at = 0; at < retired->size; at += sizeof(void *))
        free(*(void **)(void *)(retired->data + at));
    buffer_free(retired);
    for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
        map_reclaim(&registry->directory->stored.by_name[kind]);
        map_reclaim(&registry->deleted[kind]);
    }
    map_reclaim(&registry->directory->stored.keys);
    map_reclaim(&registry->key_slots);
}

static Record *decode_row(struct arena *arena, int table, uint64_t row, struct text value)
{
    const char *problem;
    void *message =
        database_take_checksum(&value, row)
            ? message_decode(arena,
                             table == TABLE_KEYS ? &DESCRIPTOR_OF(key) : &DESCRIPTOR_OF(account),
                             value, &problem)
            : NULL;
    Record *record = message_new(arena, &DESCRIPTOR_OF(record));
    record->org = table == TABLE_ORGS ? message : NULL;
    record->holder = table == TABLE_HOLDERS ? message : NULL;
    record->key = table == TABLE_KEYS ? message : NULL;
    return message ? record : NULL;
}

static bool load_record(struct registry *registry, struct arena *arena, const Record *record,
                        uint64_t row)
{
    const char *problem;
    struct write write = {.kind = record->org ? ACCOUNT_ORG : ACCOUNT_HOLDER};
    if (record->key)
        write.key = stored_key_create(arena, record->key, &problem);
    else
        write.account =
            stored_account_create(arena, record->org ? record->org : record->holder, &problem);
    if (problem)
        return false;
    *row_of(&write) = row;
    registry->last_row = MAX(registry->last_row, row);
    struct buffer retired = {0};
    bool is_loaded = true;
    if (write.account)
        publish_account(registry, &write, &retired);
    else if (!(is_loaded = publish_key(registry, &write, &retired)))
        retire(&retired, write.key);
    registry_reclaim(registry, &retired);
    return is_loaded;
}

static int load_row(void *context, struct text key, struct text value)
{
    struct scan *scan = context;
    struct arena arena = {0};
    const Record *record = decode_row(&arena, scan->table, database_key_number(key), value);
    bool is_loaded =
        record && load_record(scan->registry, &arena, record, database_key_number(key));
    arena_free(&arena);
    return is_loaded ? 0 : MDB_CORRUPTED;
}

static int load_rows(struct database_txn *txn, void *registry)
{
    int error = 0;
    for (struct scan scan = {registry, .table = TABLE_ORGS}; !error && scan.table <= TABLE_KEYS;
         scan.table++)
        error = database_scan(txn, scan.table, TEXT(""), load_row, &scan);
    return error;
}

bool registry_load(struct registry *registry, struct directory *directory, struct folder *folder)
{
    *registry = (struct registry){.directory = directory, .folder = folder};
    return folder_load(folder, load_rows, registry);
}

static void free_items(struct map *map)
{
    size_t cursor = 0;
    for (void *item; (item = map_next(map, &cursor));)
        free(item);
    map_free(map);
}

void registry_free(struct registry *registry)
{
    if (!registry->directory)
        return;
    for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
        free_items(&registry->directory->stored.by_name[kind]);
        free_items(&registry->deleted[kind]);
    }
    free_items(&registry->directory->stored.keys);
    map_free(&registry->key_slots);
}

static int export_row(void *context, struct text key, struct text value)
{
    struct scan *scan = context;
    Records *records = scan->records;
    uint64_t row = database_key_number(key);
    if (records->n_records == scan->most) {
        scan->position = (uint64_t)scan->table << ROW_BITS | row;
        return DATABASE_STOP;
    }
    Record *record = decode_row(scan->arena, scan->table, row, value);
    *ARENA_PUSH(scan->arena, records->records, records->n_records) = record;
    return record ? 0 : MDB_CORRUPTED;
}

static int export_rows(struct database_txn *txn, void *context)
{
    struct scan *scan = context;
    uint64_t first_row = scan->position & ((1ULL << ROW_BITS) - 1);
    scan->table = MAX((int)(scan->position >> ROW_BITS), TABLE_ORGS);
    scan->position = 0;
    int error = 0;
    for (uint64_t storage; !error && !scan->position && scan->table <= TABLE_KEYS;
         scan->table++, first_row = 0)
        error = database_scan(txn, scan->table, database_number_key(first_row, &storage),
                              export_row, scan);
    return error;
}

int registry_export(struct registry *registry, struct arena *arena, uint64_t *position, size_t most,
                    Records *records)
{
    struct scan scan = {registry, arena, 0, *position, most, records};
    int error = database_read(registry->folder->database, export_rows, &scan);
    *position = scan.position;
    return error;
}
