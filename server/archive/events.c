/* The index has a letter and an outbox key, with the event's id as its value; and keys alone of a
 * letter, a hash of a name and an id. */
#include "archive/events.h"

#include "base/hash.h"
#include "base/memory.h"

#include <stdlib.h>

#define PREFIX_BYTES 9
#define MAX_KEY_BYTES (PREFIX_BYTES + 8)
#define KEYS_PER_EVENT 3

static struct text name_key(char bytes[MAX_KEY_BYTES], char letter, struct text name, uint64_t id)
{
    uint64_t storage;
    bytes[0] = letter;
    text_put(put_integer(bytes + 1, hash_text(name, 0), PREFIX_BYTES - 1),
             database_number_key(id, &storage));
    return (struct text){bytes, name.size ? MAX_KEY_BYTES : 0};
}

/* Those that it does not have are empty. */
static void keys_of(const ArchiveEntry *entry, char bytes[KEYS_PER_EVENT][MAX_KEY_BYTES],
                    struct text keys[KEYS_PER_EVENT])
{
    struct text outbox_key = {(const char *)entry->outbox_key.data,
                              MIN(entry->outbox_key.len, MAX_KEY_BYTES - 1)};
    bytes[0][0] = 'k';
    text_put(bytes[0] + 1, outbox_key);
    keys[0] = (struct text){bytes[0], 1 + outbox_key.size};
    keys[1] = name_key(bytes[1], 'h', from_wire(entry->event->holder), entry->event->id);
    keys[2] = name_key(bytes[2], 'o', from_wire(entry->event->org), entry->event->id);
}

int events_index(struct database_txn *txn, const ArchiveEntry *entry, bool stores, bool *is_news)
{
    char bytes[KEYS_PER_EVENT][MAX_KEY_BYTES];
    struct text keys[KEYS_PER_EVENT], value;
    keys_of(entry, bytes, keys);
    int error = database_get(txn, ARCHIVE_EVENT_INDEX, keys[0], &value);
    *is_news = error == MDB_NOTFOUND;
    error = *is_news ? 0 : error;
    uint64_t storage;
    struct text id = database_number_key(entry->event->id, &storage);
    for (size_t i = 0; !error && *is_news && stores && i < KEYS_PER_EVENT; i++)
        error =
            keys[i].size ? database_put(txn, ARCHIVE_EVENT_INDEX, keys[i], i ? TEXT("") : id) : 0;
    return error;
}

int events_unindex(struct database_txn *txn, const ArchiveEntry *entry)
{
    char bytes[KEYS_PER_EVENT][MAX_KEY_BYTES];
    struct text keys[KEYS_PER_EVENT];
    keys_of(entry, bytes, keys);
    int error = 0;
    for (size_t i = 0; !error && i < KEYS_PER_EVENT; i++)
        error = keys[i].size ? database_delete(txn, ARCHIVE_EVENT_INDEX, keys[i]) : 0;
    return error;
}

int events_remove_earlier(struct database_txn *txn, enum archive_table log,
                          const ArchiveEntry *entry)
{
    char bytes[KEYS_PER_EVENT][MAX_KEY_BYTES];
    struct text keys[KEYS_PER_EVENT], value;
    keys_of(entry, bytes, keys);
    int error = database_get(txn, ARCHIVE_EVENT_INDEX, keys[0], &value);
    if (error || value.size != sizeof(uint64_t) || database_key_number(value) >= entry->event->id)
        return error == MDB_NOTFOUND ? 0 : error;
    Event event = *entry->event;
    event.id = database_key_number(value);
    uint64_t storage;
    error = events_unindex(txn, &(ArchiveEntry){.event = &event, .outbox_key = entry->outbox_key});
    return error ? error : database_delete(txn, (int)log, database_number_key(event.id, &storage));
}

struct search {
    struct arena *arena; /* NULL to count */
    const EventQuery *query;
    size_t most;
    EventPage *page;
    struct database_txn *txn;
    struct text prefix;
    size_t count; /* from the table in hand */
};

static bool is_named(ProtobufCBinaryData wanted, ProtobufCBinaryData name)
{
    return !wanted.len || text_equal(from_wire(wanted), from_wire(name));
}

static int take_event(void *context, struct text key, struct text value)
{
    struct search *search = context;
    const EventQuery *query = search->query;
    if (database_key_number(key) <= query->after)
        return DATABASE_STOP;
    if (!search->arena)
        return ++search->count < search->most ? 0 : DATABASE_STOP;
    const ArchiveEntry *entry = archive_decode(search->arena, &DESCRIPTOR_OF(archive_entry), value);
    if (!entry || !entry->event)
        return MDB_CORRUPTED;
    if (is_named(query->holder, entry->event->holder) && is_named(query->org, entry->event->org)) {
        *ARENA_PUSH(search->arena, search->page->events, search->page->n_events) = entry->event;
        search->count++;
    }
    return search->count < search->most ? 0 : DATABASE_STOP;
}

static int take_indexed(void *context, struct text key, struct text value)
{
    struct search *search = context;
    if (key.size != MAX_KEY_BYTES ||
        !text_equal((struct text){key.data, PREFIX_BYTES}, search->prefix))
        return DATABASE_STOP;
    struct text id = text_skip(key, PREFIX_BYTES);
    int error = database_get(search->txn, ARCHIVE_CALLER_EVENTS, id, &value);
    if (error == MDB_NOTFOUND)
        error = database_get(search->txn, ARCHIVE_ADMIN_EVENTS, id, &value);
    return error ? (error == MDB_NOTFOUND ? 0 : error) : take_event(search, id, value);
}

static int find_events(struct database_txn *txn, void *context)
{
    struct search *search = context;
    const EventQuery *query = search->query;
    __typeof__(database_scan) *scan = query->latest ? database_scan_back : database_scan;
    /* A scan back starts before its key, and one forward at it. */
    uint64_t end_id = query->before ? query->before : UINT64_MAX;
    uint64_t from_id = query->latest ? end_id : query->after + 1, storage;
    search->txn = txn;
    if (query->holder.len || query->org.len) {
        char bytes[MAX_KEY_BYTES];
        struct text key =
            name_key(bytes, query->holder.len ? 'h' : 'o',
                     from_wire(query->holder.len ? query->holder : query->org), from_id);
        search->prefix = (struct text){bytes, PREFIX_BYTES};
        int error = scan(txn, ARCHIVE_EVENT_INDEX, key, take_indexed, search);
        search->prefix = TEXT("");
        return error;
    }
    int error =
        scan(txn, ARCHIVE_ADMIN_EVENTS, database_number_key(from_id, &storage), take_event, search);
    search->count = search->arena ? 0 : search->count;
    return error ? error
                 : scan(txn, ARCHIVE_CALLER_EVENTS, database_number_key(from_id, &storage),
                        take_event, search);
}

static int compare_events(const void *left, const void *right)
{
    uint64_t a = (*(Event *const *)left)->id, b = (*(Event *const *)right)->id;
    return (a > b) - (a < b);
}

int events_list(struct archive *archive, struct arena *arena, const EventQuery *query, size_t most,
                EventPage *page)
{
    int error = database_read(archive->database, find_events,
                              &(struct search){arena, query, most, .page = page});
    if (page->n_events)
        qsort((void *)page->events, page->n_events, sizeof(Event *), compare_events);
    if (query->latest && page->n_events > most)
        page->events += page->n_events - most;
    page->n_events = MIN(page->n_events, most);
    return error;
}

int events_count(struct archive *archive, uint64_t after_id, size_t most, size_t *count)
{
    struct search search = {.query = &(EventQuery){.after = after_id}, .most = most};
    int error = database_read(archive->database, find_events, &search);
    *count = MIN(search.count, most);
    return error;
}
