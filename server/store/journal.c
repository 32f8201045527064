#include "store/journal.h"

#include "base/bytes.h"
#include "base/memory.h"

/* With LMDB's page header, a value fills exactly one page, so that any freed page fits the next. */
#define PAYLOAD_BYTES ((size_t)JOURNAL_PAGE_BYTES - 16 - CHECKSUM_BYTES)
/* Deleting more at once would hold up the next drain. */
#define DELETED_PAGES_PER_COMMIT 4096

#define MARK_COUNT (sizeof(struct journal_marks) / sizeof(uint64_t))

struct replay {
    struct journaled into;
    uint64_t steady_ms;
    uint64_t page;
    struct buffer unread; /* a record may span pages */
};

struct commit {
    struct journal_marks marks;
    struct text records;
    uint64_t first_new_page;
    size_t deleted;
};

static int read_marks(struct database_txn *txn, void *marks)
{
    struct text value;
    uint64_t numbers[MARK_COUNT] = {0};
    int error = database_get(txn, TABLE_META, TEXT("journal"), &value);
    if (!error && (!database_take_checksum(&value, 0) || value.size != sizeof numbers))
        return MDB_CORRUPTED;
    for (size_t i = 0; !error && i < MARK_COUNT; i++)
        numbers[i] = load_integer(value.data + i * sizeof(uint64_t), sizeof(uint64_t));
    memcpy(marks, numbers, sizeof numbers);
    return error == MDB_NOTFOUND && database_table_bytes(txn, TABLE_JOURNAL) == 0 ? 0 : error;
}

static int write_marks(struct database_txn *txn, const struct journal_marks *marks)
{
    uint64_t numbers[MARK_COUNT];
    memcpy(numbers, marks, sizeof numbers);
    for (size_t i = 0; i < MARK_COUNT; i++)
        numbers[i] = htole64(numbers[i]);
    return database_put_checksummed(txn, TABLE_META, TEXT("journal"),
                                    (struct text){(const char *)numbers, sizeof numbers}, 0, 0);
}

bool journal_read_marks(struct folder *folder, struct journal_marks *marks)
{
    return folder_load(folder, read_marks, marks);
}

int journal_forget(struct database_txn *txn, void *unused)
{
    (void)unused;
    struct journal_marks marks;
    int error = read_marks(txn, &marks);
    if (error)
        return error;
    marks.first_page = marks.next_page;
    marks.ring_run = marks.ring_position = 0;
    return write_marks(txn, &marks);
}

static int replay_page(void *context, struct text key, struct text value)
{
    struct replay *replay = context;
    uint64_t storage;
    if (!text_equal(key, database_number_key(replay->page, &storage)) ||
        !database_take_checksum(&value, replay->page))
        return MDB_CORRUPTED;
    replay->page++;
    buffer_add(&replay->unread, value);
    buffer_drop_front(&replay->unread,
                      record_replay(buffer_text(&replay->unread), replay->into, replay->steady_ms));
    return 0;
}

struct replay_request {
    struct replay replay;
    uint64_t end_page;
};

static int replay_pages(struct database_txn *txn, void *context)
{
    struct replay_request *request = context;
    struct replay *replay = &request->replay;
    uint64_t storage;
    int error = database_scan(txn, TABLE_JOURNAL, database_number_key(replay->page, &storage),
                              replay_page, replay);
    bool is_whole = replay->page == request->end_page && replay->unread.size == 0;
    buffer_free(&replay->unread);
    return error || is_whole ? error : MDB_CORRUPTED;
}

bool journal_replay(struct folder *folder, const struct journal_marks *marks, struct journaled into,
                    uint64_t steady_ms)
{
    struct replay_request request = {
        .replay = {.into = into, .steady_ms = steady_ms, .page = marks->first_page},
        .end_page = marks->next_page,
    };
    return folder_load(folder, replay_pages, &request);
}

static int write_commit(struct database_txn *txn, void *context)
{
    struct commit *commit = context;
    uint64_t storage;
    int error = database_delete_range(txn, TABLE_JOURNAL, TEXT(""),
                                      database_number_key(commit->marks.first_page, &storage),
                                      DELETED_PAGES_PER_COMMIT, &commit->deleted);
    uint64_t page = commit->first_new_page;
    for (struct text rest = commit->records; !error && rest.size; page++) {
        struct text payload = {rest.data, MIN(rest.size, PAYLOAD_BYTES)};
        rest = text_skip(rest, payload.size);
        struct text key = database_number_key(page, &storage);
        error = database_put_checksummed(txn, TABLE_JOURNAL, key, payload, page, MDB_APPEND);
        /* A commit that was reported as failed may have reached the disk all the same. */
        if (error == MDB_KEYEXIST)
            error = database_put_checksummed(txn, TABLE_JOURNAL, key, payload, page, 0);
    }
    commit->marks.next_page = page;
    return error ? error : write_marks(txn, &commit->marks);
}

int journal_commit(struct database *database, struct journal_marks *marks, struct text records,
                   bool *has_garbage)
{
    struct commit commit = {*marks, records, marks->next_page, 0};
    int error = database_write(database, write_commit, &commit);
    if (!error) {
        *marks = commit.marks;
        *has_garbage = commit.deleted == DELETED_PAGES_PER_COMMIT;
    }
    return error;
}
