/* A balance's key is `b`, its limit's identity and its cell's key. That of a total starts with its
 * section: `t`, a hash of its limit, the month in which its window starts, and whether it has a
 * holder, an org or both. Then come the starts of their names, its window's start, and its cell's
 * key. So a month's new rows are written close together, and an account's are found by seeking. */
#include "archive/ledger.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/subject.h"

#define LIMIT_PREFIX_BYTES 9
#define MONTH_BYTES 3
#define SECTION_BYTES (LIMIT_PREFIX_BYTES + MONTH_BYTES + 1)
#define NAME_BYTES 40
#define TIME_BYTES 6
#define HAS_HOLDER 1
#define HAS_ORG 2
/* So that a query that finds little gives the others their turn. */
#define MAX_VISITS 20000

static void add_big_endian(struct buffer *out, uint64_t number, size_t width)
{
    uint64_t storage;
    buffer_add(out, text_skip(database_number_key(number, &storage), sizeof storage - width));
}

static void add_limit(struct buffer *out, char letter, uint64_t hash)
{
    buffer_add_char(out, letter);
    buffer_add_integer(out, hash, LIMIT_PREFIX_BYTES - 1);
}

static void add_name(struct buffer *out, struct text name)
{
    if (!name.size)
        return;
    buffer_add_bytes(out, name.data, MIN(name.size, NAME_BYTES));
    buffer_add_char(out, '\0');
}

/* As the day on which it starts. */
static uint64_t month_of(uint64_t time_ms)
{
    return calendar_window(&(struct rate){.calendar = CALENDAR_MONTH}, MIN(time_ms, LAST_TIME_MS))
               .start_ms /
           DAY_MS;
}

static struct text key_of(struct arena *arena, const LedgerRow *row)
{
    struct buffer out = {.arena = arena};
    if (row->identity) {
        add_limit(&out, 'b', row->identity);
    } else {
        struct subject subject = subject_read(arena, from_wire(row->subject));
        struct text holder = subject_value(&subject, "holder"),
                    org = subject_value(&subject, "org");
        add_limit(&out, 't', hash_text(subject.limit, 0));
        add_big_endian(&out, month_of(row->from_ms), MONTH_BYTES);
        buffer_add_char(&out, (char)((holder.size ? HAS_HOLDER : 0) | (org.size ? HAS_ORG : 0)));
        add_name(&out, org);
        add_name(&out, holder);
        add_big_endian(&out, row->from_ms, TIME_BYTES);
    }
    buffer_add_bytes(&out, row->key.data, MIN(row->key.len, sizeof(struct counter_key)));
    return buffer_text(&out);
}

/* `*row` stays as it is if there is none. */
static int get_row(struct database_txn *txn, struct arena *arena, struct text key, LedgerRow **row)
{
    struct text value;
    int error = database_get(txn, ARCHIVE_LEDGER, key, &value);
    if (!error && !(*row = archive_decode(arena, &DESCRIPTOR_OF(ledger_row), value)))
        return MDB_CORRUPTED;
    return error == MDB_NOTFOUND ? 0 : error;
}

bool ledger_row_has_ended(const LedgerRow *row, uint64_t opened_ms)
{
    for (size_t i = 0; i < row->n_ended; i++)
        if (row->ended[i]->opened_ms == opened_ms)
            return true;
    return false;
}

/* It comes out the same in any order. Returns whether it added anything. */
static bool merge_row(struct arena *arena, LedgerRow *row, const LedgerRow *news)
{
    size_t old_count = row->n_ended;
    uint64_t old_opened_ms = row->opened_ms;
    Ration__V1__LedgerRow__Ended **all =
        ARENA_NEW(arena, Ration__V1__LedgerRow__Ended *, old_count + news->n_ended);
    for (size_t i = 0; i < old_count; i++)
        all[i] = row->ended[i];
    row->ended = all;
    for (size_t i = 0; i < news->n_ended; i++)
        if (!ledger_row_has_ended(row, news->ended[i]->opened_ms))
            all[row->n_ended++] = news->ended[i];
    row->opened_ms = MAX(row->opened_ms, news->opened_ms);
    if (ledger_row_has_ended(row, row->opened_ms))
        row->opened_ms = 0;
    return row->n_ended != old_count || row->opened_ms != old_opened_ms;
}

int ledger_index(struct database_txn *txn, const LedgerRow *row, bool stores, bool *is_news)
{
    struct arena arena = {0};
    struct text key = key_of(&arena, row);
    LedgerRow *stored = NULL;
    int error = get_row(txn, &arena, key, &stored);
    *is_news = !error && (!stored || merge_row(&arena, stored, row));
    if (*is_news && stores)
        error = archive_put(txn, ARCHIVE_LEDGER, key, stored ? stored : row);
    arena_free(&arena);
    return error;
}

/* It goes with the entry that ended it. */
int ledger_unindex(struct database_txn *txn, const LedgerRow *row)
{
    struct arena arena = {0};
    int error = row->n_ended ? database_delete(txn, ARCHIVE_LEDGER, key_of(&arena, row)) : 0;
    arena_free(&arena);
    return error;
}

struct search {
    struct arena *arena;
    const struct policy *policy; /* for balances */
    struct ledger_query *query;
    struct ledger_rows *rows;
    struct text prefix; /* of all that it looks at */
    struct text next;   /* where to seek next; empty to end */
    size_t visit_count;
};

static bool starts_with(struct text key, struct text prefix)
{
    return key.size >= prefix.size && text_equal((struct text){key.data, prefix.size}, prefix);
}

/* Past all keys that have the first `size` bytes of this one. */
static int skip_past(struct search *search, struct text key, size_t size)
{
    struct buffer next = {.arena = search->arena};
    buffer_add_bytes(&next, key.data, size);
    for (size_t i = 0; i <= sizeof(struct counter_key); i++)
        buffer_add_char(&next, (char)0xFF);
    search->next = buffer_text(&next);
    return DATABASE_STOP;
}

/* Returns 0 if the key may be one that is wanted. Else it has set where to go on. */
static int seek_account(struct search *search, struct text key)
{
    const struct ledger_query *query = search->query;
    uint64_t month =
        database_key_number(text_skip(key, LIMIT_PREFIX_BYTES)) >> 8 * (8 - MONTH_BYTES);
    char shape = key.data[SECTION_BYTES - 1];
    if (query->to_ms && month * DAY_MS >= query->to_ms)
        return skip_past(search, key, LIMIT_PREFIX_BYTES);
    if ((query->holder.size && !(shape & HAS_HOLDER)) || (query->org.size && !(shape & HAS_ORG)))
        return skip_past(search, key, SECTION_BYTES);
    if (shape & HAS_ORG ? !query->org.size : !query->holder.size)
        return 0;
    struct buffer wanted = {.arena = search->arena};
    buffer_add_bytes(&wanted, key.data, SECTION_BYTES);
    add_name(&wanted, query->org);
    add_name(&wanted, query->holder);
    if (starts_with(key, buffer_text(&wanted)))
        return 0;
    if (text_compare(key, buffer_text(&wanted)) > 0)
        return skip_past(search, key, SECTION_BYTES);
    search->next = buffer_text(&wanted);
    return DATABASE_STOP;
}

static bool is_wanted(const struct search *search, const LedgerRow *row)
{
    const struct ledger_query *query = search->query;
    bool may_end_in_time = row->opened_ms || search->policy;
    for (size_t i = 0; i < row->n_ended; i++)
        may_end_in_time |= row->ended[i]->to_ms > query->from_ms;
    if (!may_end_in_time || (query->to_ms && row->from_ms >= query->to_ms))
        return false;
    struct subject subject = query->holder.size || query->org.size
                                 ? subject_read(search->arena, from_wire(row->subject))
                                 : (struct subject){0};
    return (!query->holder.size || text_equal(query->holder, subject_value(&subject, "holder"))) &&
           (!query->org.size || text_equal(query->org, subject_value(&subject, "org")));
}

static int visit(void *context, struct text key, struct text value)
{
    struct search *search = context;
    if (!starts_with(key, search->prefix) || key.size < SECTION_BYTES)
        return DATABASE_STOP;
    if (search->rows->count == search->query->most || ++search->visit_count > MAX_VISITS) {
        search->query->position = arena_copy(search->arena, key);
        return DATABASE_STOP;
    }
    if (search->policy &&
        policy_find_identity(search->policy, load_integer(key.data + 1, LIMIT_PREFIX_BYTES - 1)))
        return skip_past(search, key, LIMIT_PREFIX_BYTES);
    if (!search->policy && seek_account(search, key))
        return DATABASE_STOP;
    LedgerRow *row = archive_decode(search->arena, &DESCRIPTOR_OF(ledger_row), value);
    if (!row || row->key.len != sizeof(struct counter_key))
        return MDB_CORRUPTED;
    if (is_wanted(search, row))
        *ARENA_PUSH(search->arena, search->rows->items, search->rows->count) = row;
    return 0;
}

static int find_rows(struct database_txn *txn, void *context)
{
    struct search *search = context;
    search->next = starts_with(search->query->position, search->prefix) ? search->query->position
                                                                        : search->prefix;
    search->query->position = TEXT("");
    int error = 0;
    while (!error && search->next.size) {
        struct text first = search->next;
        search->next = TEXT("");
        error = database_scan(txn, ARCHIVE_LEDGER, first, visit, search);
    }
    return error;
}

int ledger_find_totals(struct archive *archive, struct arena *arena, struct ledger_query *query,
                       struct ledger_rows *rows)
{
    struct buffer prefix = {.arena = arena};
    add_limit(&prefix, 't', hash_text(query->limit, 0));
    prefix.size = query->limit.size ? prefix.size : 1;
    return database_read(
        archive->database, find_rows,
        &(struct search){arena, NULL, query, rows, .prefix = buffer_text(&prefix)});
}

int ledger_find_other_balances(struct archive *archive, struct arena *arena,
                               const struct policy *policy, struct ledger_query *query,
                               struct ledger_rows *rows)
{
    return database_read(archive->database, find_rows,
                         &(struct search){arena, policy, query, rows, .prefix = TEXT("b")});
}

static int refresh(struct database_txn *txn, void *context)
{
    const struct search *search = context;
    int error = 0;
    for (size_t i = 0; !error && i < search->rows->count; i++)
        error = get_row(txn, search->arena, key_of(search->arena, search->rows->items[i]),
                        &search->rows->items[i]);
    return error;
}

int ledger_refresh(struct archive *archive, struct arena *arena, struct ledger_rows rows)
{
    return rows.count
               ? database_read(archive->database, refresh, &(struct search){arena, .rows = &rows})
               : 0;
}
