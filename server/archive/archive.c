#include "archive/archive.h"

#include "archive/events.h"
#include "archive/ledger.h"
#include "base/bounds.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/timestamp.h"
#include "disk/damage.h"

#define INDEX_KEY TEXT("index")
#define PAGE_BYTES_AT_MOST (512 * KIB)
#define TRIMMED_AT_ONCE 5000

static const char *const tables[] = {"admin_events", "caller_events", "totals", "balances",
                                     "meta",         "event_index",   "ledger", NULL};

/* One transaction's work. */
struct job {
    struct archive *archive;
    struct arena *arena;
    struct database_txn *txn;
    ArchiveIndex *index;
    struct outbox entries;
    ArchivePage *page;
    uint64_t number; /* a time or an id */
    bool *answers;
    bool is_for_budget;
};

void *archive_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     struct text value)
{
    const char *problem;
    return database_take_checksum(&value, 0) ? message_decode(arena, descriptor, value, &problem)
                                             : NULL;
}

int archive_put(struct database_txn *txn, enum archive_table table, struct text key,
                const void *message)
{
    struct arena arena = {0};
    int error =
        database_put_checksummed(txn, (int)table, key, message_bytes(&arena, message), 0, 0);
    arena_free(&arena);
    return error;
}

static int read_index(struct database_txn *txn, void *context)
{
    struct job *job = context;
    struct text value;
    int error = database_get(txn, ARCHIVE_META, INDEX_KEY, &value);
    job->txn = txn;
    job->index = error ? message_new(job->arena, &DESCRIPTOR_OF(archive_index))
                       : archive_decode(job->arena, &DESCRIPTOR_OF(archive_index), value);
    return !job->index ? MDB_CORRUPTED : error == MDB_NOTFOUND ? 0 : error;
}

static uint64_t last_id_in(const ArchiveIndex *index, enum archive_table last_log)
{
    uint64_t id = 0;
    for (size_t i = 0; i < index->n_series; i++)
        if (index->series[i]->log <= last_log)
            id = MAX(id, index->series[i]->last_id);
    return id;
}

static int run_write(struct archive *archive, database_fn *write, struct job job)
{
    struct arena arena = {0};
    job.archive = archive;
    job.arena = &arena;
    int error = database_write(archive->database, write, &job);
    if (!error && job.index)
        archive->last_event_id = last_id_in(job.index, ARCHIVE_CALLER_EVENTS);
    arena_free(&arena);
    return error;
}

bool archive_open(struct archive *archive, const char *folder, unsigned flags,
                  uint64_t max_event_bytes)
{
    struct arena arena = {0};
    struct job job = {archive, .arena = &arena};
    *archive = (struct archive){.origin = random_number(), .max_event_bytes = max_event_bytes};
    int error = flags & MDB_RDONLY ? 0 : file_make_folders(folder);
    damage_guard(arena_printf(&arena, "%s/" DATABASE_FILE, folder),
                 "Restore a backup, or move this folder away to start with no events and no "
                 "recorded history");
    if (!error && !(error = database_open(folder, tables, flags, &archive->database)) &&
        !(error = database_read(archive->database, read_index, &job)))
        archive->last_event_id = last_id_in(job.index, ARCHIVE_CALLER_EVENTS);
    bool is_open = damage_unguard(error);
    arena_free(&arena);
    return is_open;
}

void archive_close(struct archive *archive)
{
    database_close(archive->database);
    archive->database = NULL;
}

static ArchiveSeries *find_series(const ArchiveIndex *index, uint64_t origin, uint32_t log)
{
    for (size_t i = index->n_series; i-- > 0;)
        if (index->series[i]->origin == origin && index->series[i]->log == log)
            return index->series[i];
    return NULL;
}

static void extend_series(struct job *job, uint64_t origin, uint32_t log, uint64_t first_id,
                          uint64_t last_id)
{
    ArchiveIndex *index = job->index;
    ArchiveSeries *series = find_series(index, origin, log);
    if (!series) {
        ArchiveSeries **all = ARENA_NEW(job->arena, ArchiveSeries *, index->n_series + 1);
        for (size_t i = 0; i < index->n_series; i++)
            all[i] = index->series[i];
        index->series = all;
        series = all[index->n_series++] = message_new(job->arena, &DESCRIPTOR_OF(archive_series));
        *series = (ArchiveSeries){series->base, origin, log, first_id, last_id};
    }
    series->last_id = MAX(series->last_id, last_id);
}

static enum archive_table log_of(const ArchiveEntry *entry)
{
    if (entry->event)
        return entry->event->actor.len ? ARCHIVE_ADMIN_EVENTS : ARCHIVE_CALLER_EVENTS;
    return entry->row->identity ? ARCHIVE_BALANCES : ARCHIVE_TOTALS;
}

/* NULL for one that it cannot read, which would otherwise hold up all others. */
static ArchiveEntry *open_entry(struct arena *arena, const struct outbox_entry *posted)
{
    const char *problem;
    ArchiveEntry *entry =
        message_decode(arena, &DESCRIPTOR_OF(archive_entry), posted->bytes, &problem);
    if (entry && entry->event)
        entry->outbox_key = to_wire((struct text){(const char *)&posted->key, sizeof posted->key});
    return entry && (entry->event || entry->row) ? entry : NULL;
}

/* With `stores` unset, it only says whether the entry would be news. */
static int index_entry(struct database_txn *txn, const ArchiveEntry *entry, bool stores,
                       bool *is_news)
{
    *is_news = false;
    return entry->event ? events_index(txn, entry, stores, is_news)
           : entry->row ? ledger_index(txn, entry->row, stores, is_news)
                        : 0;
}

static int append(struct database_txn *txn, void *context)
{
    struct job *job = context;
    int error = read_index(txn, job);
    uint64_t id = error ? 0
                        : MAX(last_id_in(job->index, ARCHIVE_BALANCES) + 1,
                              job->number * ORDERS_PER_MS),
             storage;
    for (size_t i = 0; !error && i < job->entries.count; i++) {
        struct arena arena = {0};
        ArchiveEntry *entry = open_entry(&arena, &job->entries.items[i]);
        bool is_news = false;
        if (entry && entry->event)
            entry->event->id = id;
        if (entry && !(error = index_entry(txn, entry, true, &is_news)) && is_news) {
            entry->origin = job->archive->origin;
            extend_series(job, entry->origin, log_of(entry), id, id);
            error = archive_put(txn, log_of(entry), database_number_key(id++, &storage), entry);
        }
        arena_free(&arena);
    }
    return error ? error : archive_put(txn, ARCHIVE_META, INDEX_KEY, job->index);
}

int archive_append(struct archive *archive, struct outbox entries, uint64_t wall_ms)
{
    return run_write(archive, append, (struct job){.entries = entries, .number = wall_ms});
}

static int check_known(struct database_txn *txn, void *context)
{
    const struct job *job = context;
    int error = 0;
    for (size_t i = 0; !error && i < job->entries.count; i++) {
        struct arena arena = {0};
        const ArchiveEntry *entry = open_entry(&arena, &job->entries.items[i]);
        bool is_news = false;
        error = entry ? index_entry(txn, entry, false, &is_news) : 0;
        job->answers[i] = !error && !is_news;
        arena_free(&arena);
    }
    return error;
}

int archive_knows(struct archive *archive, struct outbox entries, bool *is_known)
{
    return database_read(archive->database, check_known,
                         &(struct job){.entries = entries, .answers = is_known});
}

struct oldest {
    struct arena *arena;
    uint64_t id; /* 0 if the log is empty */
    ArchiveEntry *entry;
};

static int take_oldest(void *context, struct text key, struct text value)
{
    struct oldest *oldest = context;
    oldest->id = database_key_number(key);
    oldest->entry =
        oldest->arena ? archive_decode(oldest->arena, &DESCRIPTOR_OF(archive_entry), value) : NULL;
    return DATABASE_STOP;
}

static bool is_over_budget(const struct job *job)
{
    return database_table_bytes(job->txn, ARCHIVE_ADMIN_EVENTS) +
               database_table_bytes(job->txn, ARCHIVE_CALLER_EVENTS) +
               database_table_bytes(job->txn, ARCHIVE_EVENT_INDEX) >
           job->archive->max_event_bytes;
}

/* The log whose first entry has to go, or ARCHIVE_LOGS. Callers' events go before any of an admin.
 */
static enum archive_table log_to_trim(const struct job *job)
{
    static const enum archive_table logs[] = {ARCHIVE_CALLER_EVENTS, ARCHIVE_ADMIN_EVENTS,
                                              ARCHIVE_TOTALS};
    uint64_t first_kept_id =
        (job->number - MIN(job->number, MAX_ARCHIVE_DAYS * DAY_MS)) * ORDERS_PER_MS;
    for (size_t i = 0; i < COUNT_OF(logs); i++) {
        struct oldest oldest = {0};
        database_scan(job->txn, (int)logs[i], TEXT(""), take_oldest, &oldest);
        if (oldest.id &&
            (oldest.id < first_kept_id || (logs[i] != ARCHIVE_TOTALS && is_over_budget(job))))
            return logs[i];
    }
    return ARCHIVE_LOGS;
}

static int check_trim(struct database_txn *txn, void *context)
{
    struct job *job = context;
    job->txn = txn;
    *job->answers =
        log_to_trim(job) != ARCHIVE_LOGS && (!job->is_for_budget || is_over_budget(job));
    return 0;
}

static int trim(struct database_txn *txn, void *context)
{
    struct job *job = context;
    int error = read_index(txn, job);
    enum archive_table log;
    for (size_t count = 0;
         !error && count < TRIMMED_AT_ONCE && (log = log_to_trim(job)) != ARCHIVE_LOGS; count++) {
        struct oldest oldest = {.arena = job->arena};
        uint64_t storage;
        error = database_scan(txn, (int)log, TEXT(""), take_oldest, &oldest);
        if (!error && oldest.entry && oldest.entry->event)
            error = events_unindex(txn, oldest.entry);
        else if (!error && oldest.entry && oldest.entry->row)
            error = ledger_unindex(txn, oldest.entry->row);
        if (job->archive->has_webhook && oldest.id > job->index->delivered_id &&
            log != ARCHIVE_TOTALS)
            log_warning("events that no webhook has delivered are being deleted, for their age or "
                        "for --events-disk");
        error = error ? error
                      : database_delete(txn, (int)log, database_number_key(oldest.id, &storage));
    }
    return error;
}

int archive_trim(struct archive *archive, uint64_t wall_ms)
{
    bool is_due = false;
    struct job job = {archive, .number = wall_ms, .answers = &is_due};
    int error;
    while (!(error = database_read(archive->database, check_trim, &job)) && is_due &&
           !(error = run_write(archive, trim, job)))
        job.is_for_budget = true;
    return error;
}

int archive_read_index(struct archive *archive, struct arena *arena, ArchiveIndex **index)
{
    struct job job = {archive, .arena = arena};
    int error = database_read(archive->database, read_index, &job);
    *index = job.index;
    return error;
}

static int note_delivered(struct database_txn *txn, void *context)
{
    struct job *job = context;
    int error = read_index(txn, job);
    if (error)
        return error;
    job->index->delivered_id = MAX(job->index->delivered_id, job->number);
    return archive_put(txn, ARCHIVE_META, INDEX_KEY, job->index);
}

int archive_note_delivered(struct archive *archive, uint64_t event_id)
{
    /* Not by run_write: from another thread, that could set `last_event_id` back. */
    struct arena arena = {0};
    int error = database_write(archive->database, note_delivered,
                               &(struct job){archive, &arena, .number = event_id});
    arena_free(&arena);
    return error;
}

const ArchiveSeries *archive_index_lacks(const ArchiveIndex *other, const ArchiveIndex *own,
                                         uint64_t *after_id)
{
    for (size_t i = 0; own && i < own->n_series; i++) {
        const ArchiveSeries *series = own->series[i],
                            *theirs =
                                other ? find_series(other, series->origin, series->log) : NULL;
        *after_id = theirs ? theirs->last_id : 0;
        if (*after_id < series->last_id)
            return series;
    }
    return NULL;
}

static int add_to_page(void *context, struct text key, struct text value)
{
    struct job *job = context;
    ArchivePage *page = job->page;
    uint64_t id = database_key_number(key);
    if (id > page->series->last_id)
        return DATABASE_STOP;
    if (job->number >= PAGE_BYTES_AT_MOST) {
        page->series->last_id = id - 1;
        return DATABASE_STOP;
    }
    job->number += value.size;
    const ArchiveEntry *entry = archive_decode(job->arena, &DESCRIPTOR_OF(archive_entry), value);
    if (entry && entry->origin == page->series->origin) {
        *ARENA_PUSH(job->arena, page->ids, page->n_ids) = id;
        *ARENA_PUSH(job->arena, page->entries, page->n_entries) =
            to_wire(arena_copy(job->arena, text_skip(value, CHECKSUM_BYTES)));
    }
    return entry ? 0 : MDB_CORRUPTED;
}

static int read_page(struct database_txn *txn, void *context)
{
    const ArchivePage *page = ((struct job *)context)->page;
    uint64_t storage;
    return database_scan(
        txn, (int)page->series->log,
        database_number_key(MAX(page->after_id + 1, page->series->first_id), &storage), add_to_page,
        context);
}

int archive_read_page(struct archive *archive, struct arena *arena, const ArchiveSeries *series,
                      uint64_t after_id, ArchivePage *page)
{
    *page = (ArchivePage){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(archive_page)),
                          message_clone(arena, series), .after_id = after_id};
    return database_read(archive->database, read_page, &(struct job){.arena = arena, .page = page});
}

static int merge_entry(struct database_txn *txn, uint32_t log, uint64_t id, struct text bytes)
{
    struct arena arena = {0};
    const char *problem;
    uint64_t storage;
    ArchiveEntry *entry = message_decode(&arena, &DESCRIPTOR_OF(archive_entry), bytes, &problem);
    bool is_news = false;
    /* Of an event's two ids, every copy keeps the later: its leader went on when the first was
     * lost. */
    int error = entry && entry->event ? events_remove_earlier(txn, log, entry) : 0;
    if (!error && entry)
        error = index_entry(txn, entry, true, &is_news);
    if (!error && entry && (is_news || entry->row))
        error = archive_put(txn, log, database_number_key(id, &storage), entry);
    arena_free(&arena);
    return error;
}

static int merge_page(struct database_txn *txn, void *context)
{
    struct job *job = context;
    const ArchivePage *page = job->page;
    const ArchiveSeries *series = page->series;
    int error = read_index(txn, job);
    const ArchiveSeries *own = error ? NULL : find_series(job->index, series->origin, series->log);
    uint64_t last_id = own ? own->last_id : 0;
    if (error || page->after_id > last_id || series->last_id <= last_id)
        return error;
    for (size_t i = 0; !error && i < MIN(page->n_ids, page->n_entries); i++)
        if (page->ids[i] > last_id)
            error = merge_entry(txn, series->log, page->ids[i], from_wire(page->entries[i]));
    extend_series(job, series->origin, series->log, series->first_id, series->last_id);
    return error ? error : archive_put(txn, ARCHIVE_META, INDEX_KEY, job->index);
}

int archive_merge_page(struct archive *archive, const ArchivePage *page)
{
    return page->series && page->series->log < ARCHIVE_LOGS
               ? run_write(archive, merge_page, (struct job){.page = (ArchivePage *)page})
               : 0;
}
