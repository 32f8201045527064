#include "store/journal_writer.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/timestamp.h"
#include "store/record.h"
#include "store/rescue.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK_MS 20
#define AWAIT_POLL_US 1000
#define TICKS_BETWEEN_RETRIES 10
#define TICKS_BETWEEN_REMINDERS 3000
#define SHARDS_EXPIRED_PER_TICK 4
#define MIN_SWEPT_BYTES_PER_TICK (512 * KIB)
#define MIN_COMPACTED_BYTES (256 * KIB)

/* A sweep appends every live counter again, after which all that came before it can go. */
struct sweep {
    bool is_running;
    size_t next_shard;
    uint64_t first_page;
    /* When it began: it makes up for these. */
    uint64_t drop_count;
    uint64_t omission_count;
};

struct journal_writer {
    struct folder *folder;
    struct journaled kept;
    const struct clock *clock;
    struct ring *ring;
    pthread_t thread;
    atomic_bool is_stopping;

    struct journal_marks marks;
    struct buffer batch; /* records for the next commit; a failed one keeps them */
    struct sweep sweep;
    bool has_garbage;

    _Atomic int error;
    _Atomic uint64_t commit_started_ms;
    _Atomic uint64_t repaired_drop_count;
    _Atomic uint64_t repaired_omission_count;
    _Atomic uint64_t journal_bytes;
    _Atomic uint64_t compactions;
};

static void write_counter(void *out, const struct counter_key *key, const struct label *label,
                          struct state state)
{
    record_write(out, key, label, state);
}

static void write_counters(struct buffer *out, const struct shard *shard)
{
    for (size_t area = 0; area < AREA_COUNT; area++)
        table_visit(&shard->tables[area], write_counter, out);
}

static void sweep_shard(struct journal_writer *writer, struct shard *shard,
                        void (*write)(struct buffer *, const struct shard *),
                        struct buffer *records)
{
    records->size = 0;
    pthread_mutex_lock(&shard->lock);
    write(records, shard);
    uint64_t head = ring_head(writer->ring);
    pthread_mutex_unlock(&shard->lock);
    /* These must follow the shard's older records and precede its newer ones. */
    ring_drain(writer->ring, head, &writer->batch);
    buffer_add(&writer->batch, buffer_text(records));
}

static bool is_behind(const struct journal_writer *writer)
{
    return ring_drop_count(writer->ring) != writer->repaired_drop_count;
}

static bool has_omissions(const struct journal_writer *writer)
{
    return ring_omission_count(writer->ring) != writer->repaired_omission_count;
}

static bool wants_sweep(const struct journal_writer *writer)
{
    /* What a sweep writes: a record has 22 bytes and its state, where memory has 46. */
    uint64_t live_bytes = usage_total_bytes(&writer->kept.counters->usage);
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        live_bytes -= MIN(live_bytes, (uint64_t)writer->kept.counters->usage.counters[pool] * 11);
    if (writer->kept.copies)
        live_bytes += (uint64_t)(writer->kept.copies->usage.area_bytes[AREA_LEDGER] +
                                 writer->kept.copies->usage.area_bytes[AREA_EVENTS]);
    return is_behind(writer) || has_omissions(writer) ||
           writer->journal_bytes > 2 * live_bytes + MIN_COMPACTED_BYTES;
}

static void advance_sweep(struct journal_writer *writer)
{
    struct sweep *sweep = &writer->sweep;
    if (!sweep->is_running && !writer->has_garbage && wants_sweep(writer))
        *sweep = (struct sweep){true, 0, writer->marks.next_page, ring_drop_count(writer->ring),
                                ring_omission_count(writer->ring)};
    /* At least as fast as the journal grows. */
    size_t enough = 2 * writer->batch.size + MIN_SWEPT_BYTES_PER_TICK;
    struct buffer records = {0};
    for (; sweep->is_running && sweep->next_shard < SHARD_COUNT && writer->batch.size < enough;
         sweep->next_shard++) {
        sweep_shard(writer, &writer->kept.counters->shards[sweep->next_shard], write_counters,
                    &records);
        if (writer->kept.copies)
            sweep_shard(writer, &writer->kept.copies->shards[sweep->next_shard],
                        record_write_copies, &records);
    }
    buffer_free(&records);
}

static void report(struct journal_writer *writer, int error)
{
    if (error && error != writer->error)
        log_error("cannot write to %s: %s. Decisions go on from memory, and everything is written "
                  "once the disk recovers",
                  writer->folder->path, mdb_strerror(error));
    else if (!error && writer->error)
        log_info("writing to %s works again", writer->folder->path);
    writer->error = error;
}

static void commit(struct journal_writer *writer)
{
    struct sweep *sweep = &writer->sweep;
    bool ends_sweep = sweep->is_running && sweep->next_shard == SHARD_COUNT;
    struct journal_marks marks = writer->marks;
    marks.ring_position = ring_drained_position(writer->ring);
    marks.time = clock_now(writer->clock);
    if (ends_sweep)
        marks.first_page = sweep->first_page;

    writer->commit_started_ms = marks.time.steady_ms;
    report(writer, journal_commit(writer->folder->database, &marks, buffer_text(&writer->batch),
                                  &writer->has_garbage));
    writer->commit_started_ms = 0;
    if (writer->error)
        return;

    writer->marks = marks;
    ring_release(writer->ring);
    if (writer->batch.capacity > 8 * MIB)
        buffer_free(&writer->batch);
    writer->batch.size = 0;
    writer->journal_bytes = (marks.next_page - marks.first_page) * JOURNAL_PAGE_BYTES;
    if (ends_sweep) {
        sweep->is_running = false;
        writer->repaired_drop_count = sweep->drop_count;
        writer->repaired_omission_count = sweep->omission_count;
        writer->compactions++;
    }
}

/* A restart reckons its downtime from the stored wall time, so that has to follow a step. */
static bool has_clock_stepped(const struct journal_writer *writer, struct instant now)
{
    struct instant last = writer->marks.time;
    int64_t step_ms = (int64_t)((now.wall_ms - last.wall_ms) - (now.steady_ms - last.steady_ms));
    return llabs(step_ms) > (int64_t)SECOND_MS;
}

static void save(struct journal_writer *writer)
{
    ring_drain(writer->ring, ring_head(writer->ring), &writer->batch);
    if (!writer->error)
        advance_sweep(writer);
    if (writer->batch.size || writer->sweep.is_running || writer->has_garbage || writer->error ||
        has_clock_stepped(writer, clock_now(writer->clock)))
        commit(writer);
}

static void *run(void *context)
{
    struct journal_writer *writer = context;
    pthread_setname_np(pthread_self(), "ration-journal");
    for (uint64_t tick = 0; !writer->is_stopping; tick++) {
        uint64_t started_ms = clock_now(writer->clock).steady_ms;
        counters_expire(writer->kept.counters, SHARDS_EXPIRED_PER_TICK, started_ms);
        if (is_behind(writer) && !writer->sweep.is_running)
            log_warning("the disk did not keep up, so some charges are in memory only until all "
                        "counters are written again");
        if (rescue_has_happened() && tick % TICKS_BETWEEN_REMINDERS == 0)
            log_error("the disk failed under the ring, which is now in memory only; restart once "
                      "the disk is sound");
        if (!writer->error || tick % TICKS_BETWEEN_RETRIES == 0)
            save(writer);
        uint64_t spent_ms = clock_now(writer->clock).steady_ms - started_ms;
        if (spent_ms < TICK_MS)
            usleep((useconds_t)(TICK_MS - spent_ms) * 1000);
    }
    arena_drop_spares();
    return NULL;
}

/* The clock's offset, then the boot that it holds for. */
static int read_boot(struct database_txn *txn, void *out)
{
    struct text value;
    if (database_get(txn, TABLE_META, TEXT("boot"), &value) == 0 &&
        database_take_checksum(&value, 0))
        buffer_add(out, value);
    return 0;
}

static int write_boot(struct database_txn *txn, void *boot)
{
    return database_put_checksummed(txn, TABLE_META, TEXT("boot"), buffer_text(boot), 0, 0);
}

/* Only across a reboot does the downtime have to come from the wall clock. */
static void start_clock(struct journal_writer *writer, struct clock *clock,
                        uint64_t least_steady_ms)
{
    const size_t offset_bytes = sizeof clock->steady_offset_ns;
    struct arena arena = {0};
    struct buffer boot = {.arena = &arena};
    struct text id = clock_boot_id(&arena);
    database_read(writer->folder->database, read_boot, &boot);
    if (boot.size <= offset_bytes || !text_equal(text_skip(buffer_text(&boot), offset_bytes), id) ||
        !clock_continue(clock, (int64_t)load_integer(boot.data, offset_bytes),
                        MAX(least_steady_ms, writer->marks.time.steady_ms))) {
        clock_resume(clock, writer->marks.time, least_steady_ms);
        boot.size = 0;
        buffer_add_integer(&boot, (uint64_t)clock->steady_offset_ns, offset_bytes);
        buffer_add(&boot, id);
        database_write(writer->folder->database, write_boot, &boot);
    }
    arena_free(&arena);
}

static bool recover(struct journal_writer *writer, struct clock *clock)
{
    struct journal_marks *marks = &writer->marks;
    if (!journal_read_marks(writer->folder, marks))
        return false;
    const char *ring_path = folder_file(writer->folder, RING_FILE);
    writer->ring = ring_open(ring_path, RING_BYTES);
    if (!writer->ring) {
        log_error("cannot use %s: %s", ring_path, strerror(errno));
        return false;
    }
    bool is_new_run = marks->ring_run == 0;
    if (is_new_run)
        marks->ring_run = random_number() | 1;
    start_clock(writer, clock,
                ring_recover(writer->ring, marks->ring_run, marks->ring_position, &writer->batch));

    uint64_t steady_ms = clock_now(clock).steady_ms;
    if (!journal_replay(writer->folder, marks, writer->kept, steady_ms))
        return false;
    record_replay(buffer_text(&writer->batch), writer->kept, steady_ms);
    counters_expire(writer->kept.counters, SHARD_COUNT, steady_ms);
    /* A known run can go on while the disk is full; a new one must be stored before it appends. */
    commit(writer);
    return !writer->error || !is_new_run;
}

static void journal_writer_free(struct journal_writer *writer)
{
    ring_close(writer->ring);
    buffer_free(&writer->batch);
    free(writer);
}

struct journal_writer *journal_writer_start(struct folder *folder, struct journaled kept,
                                            struct clock *clock)
{
    struct journal_writer *writer = must(malloc(sizeof *writer));
    *writer = (struct journal_writer){.folder = folder, .kept = kept, .clock = clock};
    if (recover(writer, clock) && pthread_create(&writer->thread, NULL, run, writer) == 0)
        return writer;
    journal_writer_free(writer);
    return NULL;
}

bool journal_writer_stop(struct journal_writer *writer)
{
    writer->is_stopping = true;
    pthread_join(writer->thread, NULL);
    do
        save(writer);
    while (!writer->error && (is_behind(writer) || has_omissions(writer)));
    bool is_saved = !is_behind(writer) && !(writer->error && rescue_has_happened());
    if (!is_saved)
        log_error("stopping with charges that %s could not take", writer->folder->path);
    journal_writer_free(writer);
    return is_saved;
}

bool journal_writer_await_disk(const struct journal_writer *writer)
{
    uint64_t head = ring_head(writer->ring);
    uint64_t drop_count = ring_drop_count(writer->ring);
    uint64_t omission_count = ring_omission_count(writer->ring);
    while (ring_released(writer->ring) < head || writer->repaired_drop_count < drop_count ||
           writer->repaired_omission_count < omission_count) {
        struct journal_writer_status status = journal_writer_status(writer);
        if (status.error || status.is_stalled)
            return false;
        usleep(AWAIT_POLL_US);
    }
    return true;
}

struct ring *journal_writer_ring(const struct journal_writer *writer)
{
    return writer->ring;
}

struct journal_writer_status journal_writer_status(const struct journal_writer *writer)
{
    uint64_t started_ms = writer->commit_started_ms;
    return (struct journal_writer_status){
        .error = writer->error,
        .is_stalled = started_ms && clock_now(writer->clock).steady_ms > started_ms + SECOND_MS,
        .is_behind = is_behind(writer),
        .has_lost_ring = rescue_has_happened(),
        .lag_bytes = ring_unreleased_bytes(writer->ring),
        .journal_bytes = writer->journal_bytes,
        .compactions = writer->compactions,
    };
}
