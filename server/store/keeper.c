#include "store/keeper.h"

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
    uint64_t drop_count; /* when it began: it makes up for those drops */
};

struct keeper {
    struct folder *folder;
    struct counters *counters;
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
    _Atomic uint64_t journal_bytes;
    _Atomic uint64_t compactions;
};

static void write_counter(void *out, const struct counter_key *key, enum counter_class class,
                          struct state state)
{
    record_write(out, key, class, state);
}

static void sweep_shard(struct keeper *keeper, struct shard *shard, struct buffer *copy)
{
    copy->size = 0;
    pthread_mutex_lock(&shard->lock);
    table_visit(&shard->table, write_counter, copy);
    uint64_t head = ring_head(keeper->ring);
    pthread_mutex_unlock(&shard->lock);
    /* The copy must follow the shard's older records and precede its newer ones. */
    ring_drain(keeper->ring, head, &keeper->batch);
    buffer_add(&keeper->batch, buffer_text(copy));
}

static bool is_behind(const struct keeper *keeper)
{
    return ring_drop_count(keeper->ring) != keeper->repaired_drop_count;
}

static bool wants_sweep(const struct keeper *keeper)
{
    /* What a sweep writes: a record has 19 bytes and its state, where memory has 46. */
    uint64_t live_bytes = counters_total_bytes(keeper->counters);
    for (unsigned class = 0; class < COUNTER_CLASSES; class ++)
        live_bytes -= MIN(live_bytes, (uint64_t)keeper->counters->usage.counters[class] * 14);
    return is_behind(keeper) || keeper->journal_bytes > 2 * live_bytes + MIN_COMPACTED_BYTES;
}

static void advance_sweep(struct keeper *keeper)
{
    struct sweep *sweep = &keeper->sweep;
    if (!sweep->is_running && !keeper->has_garbage && wants_sweep(keeper))
        *sweep = (struct sweep){true, 0, keeper->marks.next_page, ring_drop_count(keeper->ring)};
    /* At least as fast as the journal grows. */
    size_t enough = 2 * keeper->batch.size + MIN_SWEPT_BYTES_PER_TICK;
    struct buffer copy = {0};
    while (sweep->is_running && sweep->next_shard < SHARD_COUNT && keeper->batch.size < enough)
        sweep_shard(keeper, &keeper->counters->shards[sweep->next_shard++], &copy);
    buffer_free(&copy);
}

static void report(struct keeper *keeper, int error)
{
    if (error && error != keeper->error)
        log_error("cannot write to %s: %s. Decisions go on from memory, and everything is written "
                  "once the disk recovers",
                  keeper->folder->path, mdb_strerror(error));
    else if (!error && keeper->error)
        log_info("writing to %s works again", keeper->folder->path);
    keeper->error = error;
}

static void commit(struct keeper *keeper)
{
    struct sweep *sweep = &keeper->sweep;
    bool ends_sweep = sweep->is_running && sweep->next_shard == SHARD_COUNT;
    struct journal_marks marks = keeper->marks;
    marks.ring_position = ring_drained_position(keeper->ring);
    marks.time = clock_now(keeper->clock);
    if (ends_sweep)
        marks.first_page = sweep->first_page;

    keeper->commit_started_ms = marks.time.steady_ms;
    report(keeper, journal_commit(keeper->folder->database, &marks, buffer_text(&keeper->batch),
                                  &keeper->has_garbage));
    keeper->commit_started_ms = 0;
    if (keeper->error)
        return;

    keeper->marks = marks;
    ring_release(keeper->ring);
    if (keeper->batch.capacity > 8 * MIB)
        buffer_free(&keeper->batch);
    keeper->batch.size = 0;
    keeper->journal_bytes = (marks.next_page - marks.first_page) * JOURNAL_PAGE_BYTES;
    if (ends_sweep) {
        sweep->is_running = false;
        keeper->repaired_drop_count = sweep->drop_count;
        keeper->compactions++;
    }
}

/* A restart reckons its downtime from the stored wall time, so that has to follow a step. */
static bool has_clock_stepped(const struct keeper *keeper, struct instant now)
{
    struct instant last = keeper->marks.time;
    int64_t step_ms = (int64_t)((now.wall_ms - last.wall_ms) - (now.steady_ms - last.steady_ms));
    return llabs(step_ms) > (int64_t)SECOND_MS;
}

static void save(struct keeper *keeper)
{
    ring_drain(keeper->ring, ring_head(keeper->ring), &keeper->batch);
    if (!keeper->error)
        advance_sweep(keeper);
    if (keeper->batch.size || keeper->sweep.is_running || keeper->has_garbage || keeper->error ||
        has_clock_stepped(keeper, clock_now(keeper->clock)))
        commit(keeper);
}

static void *keep(void *context)
{
    struct keeper *keeper = context;
    pthread_setname_np(pthread_self(), "ration-journal");
    for (uint64_t tick = 0; !keeper->is_stopping; tick++) {
        uint64_t started_ms = clock_now(keeper->clock).steady_ms;
        counters_expire(keeper->counters, SHARDS_EXPIRED_PER_TICK, started_ms);
        if (is_behind(keeper) && !keeper->sweep.is_running)
            log_warning("the disk did not keep up, so some charges are in memory only until all "
                        "counters are written again");
        if (rescue_has_happened() && tick % TICKS_BETWEEN_REMINDERS == 0)
            log_error("the disk failed under the ring, which is now in memory only; restart once "
                      "the disk is sound");
        if (!keeper->error || tick % TICKS_BETWEEN_RETRIES == 0)
            save(keeper);
        uint64_t spent_ms = clock_now(keeper->clock).steady_ms - started_ms;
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
static void start_clock(struct keeper *keeper, struct clock *clock, uint64_t least_steady_ms)
{
    const size_t offset_bytes = sizeof clock->steady_offset_ns;
    struct arena arena = {0};
    struct buffer boot = {.arena = &arena};
    struct text id = clock_boot_id(&arena);
    database_read(keeper->folder->database, read_boot, &boot);
    if (boot.size <= offset_bytes || !text_equal(text_skip(buffer_text(&boot), offset_bytes), id) ||
        !clock_continue(clock, (int64_t)load_integer(boot.data, offset_bytes),
                        MAX(least_steady_ms, keeper->marks.time.steady_ms))) {
        clock_resume(clock, keeper->marks.time, least_steady_ms);
        boot.size = 0;
        buffer_add_integer(&boot, (uint64_t)clock->steady_offset_ns, offset_bytes);
        buffer_add(&boot, id);
        database_write(keeper->folder->database, write_boot, &boot);
    }
    arena_free(&arena);
}

static bool recover(struct keeper *keeper, struct clock *clock)
{
    struct journal_marks *marks = &keeper->marks;
    if (!journal_read_marks(keeper->folder, marks))
        return false;
    const char *ring_path = folder_file(keeper->folder, RING_FILE);
    keeper->ring = ring_open(ring_path, RING_BYTES);
    if (!keeper->ring) {
        log_error("cannot use %s: %s", ring_path, strerror(errno));
        return false;
    }
    bool is_new_run = marks->ring_run == 0;
    if (is_new_run)
        marks->ring_run = random_number() | 1;
    start_clock(keeper, clock,
                ring_recover(keeper->ring, marks->ring_run, marks->ring_position, &keeper->batch));

    uint64_t steady_ms = clock_now(clock).steady_ms;
    if (!journal_replay(keeper->folder, marks, keeper->counters, steady_ms))
        return false;
    record_replay(buffer_text(&keeper->batch), keeper->counters, steady_ms);
    counters_expire(keeper->counters, SHARD_COUNT, steady_ms);
    /* A known run can go on while the disk is full; a new one must be stored before it appends. */
    commit(keeper);
    return !keeper->error || !is_new_run;
}

static void keeper_free(struct keeper *keeper)
{
    ring_close(keeper->ring);
    buffer_free(&keeper->batch);
    free(keeper);
}

struct keeper *keeper_start(struct folder *folder, struct counters *counters, struct clock *clock)
{
    struct keeper *keeper = must(malloc(sizeof *keeper));
    *keeper = (struct keeper){.folder = folder, .counters = counters, .clock = clock};
    if (recover(keeper, clock) && pthread_create(&keeper->thread, NULL, keep, keeper) == 0)
        return keeper;
    keeper_free(keeper);
    return NULL;
}

bool keeper_stop(struct keeper *keeper)
{
    keeper->is_stopping = true;
    pthread_join(keeper->thread, NULL);
    do
        save(keeper);
    while (!keeper->error && is_behind(keeper));
    bool is_saved = !is_behind(keeper) && !(keeper->error && rescue_has_happened());
    if (!is_saved)
        log_error("stopping with charges that %s could not take", keeper->folder->path);
    keeper_free(keeper);
    return is_saved;
}

bool keeper_await_disk(const struct keeper *keeper)
{
    uint64_t head = ring_head(keeper->ring);
    uint64_t drop_count = ring_drop_count(keeper->ring);
    while (ring_released(keeper->ring) < head || keeper->repaired_drop_count < drop_count) {
        struct keeper_status status = keeper_status(keeper);
        if (status.error || status.is_stalled)
            return false;
        usleep(AWAIT_POLL_US);
    }
    return true;
}

struct ring *keeper_ring(const struct keeper *keeper)
{
    return keeper->ring;
}

struct keeper_status keeper_status(const struct keeper *keeper)
{
    uint64_t started_ms = keeper->commit_started_ms;
    return (struct keeper_status){
        .error = keeper->error,
        .is_stalled = started_ms && clock_now(keeper->clock).steady_ms > started_ms + SECOND_MS,
        .is_behind = is_behind(keeper),
        .has_lost_ring = rescue_has_happened(),
        .lag_bytes = ring_unreleased_bytes(keeper->ring),
        .journal_bytes = keeper->journal_bytes,
        .compactions = keeper->compactions,
    };
}
