#include "archive/archiver.h"

#include "archive/closing.h"
#include "base/condition.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "store/counters.h"

#include <stdatomic.h>
#include <stdlib.h>

#define TICK_MS 100
#define BUSY_TICK_MS 5
#define CATCH_UP_MS (10 * SECOND_MS)
/* Entries wait this long at most for a second copy, before they leave the outbox. */
#define COPY_WAIT_MS SECOND_MS
#define APPENDED_AT_ONCE 20000
#define SHARDS_PER_TICK 4
/* An entry may reach its outbox this much later than its order says. */
#define ORDER_LAG_MS SECOND_MS

static struct instant now_of(const struct archiver *archiver)
{
    return archiver->peers ? archiver->peers->now(archiver->peers)
                           : clock_now(archiver->store->clock);
}

static bool note_error(struct archiver *archiver, int error)
{
    if (error && error != archiver->error)
        log_error("cannot use the archive: %s. Events and totals wait until it can",
                  mdb_strerror(error));
    archiver->error = error;
    return error;
}

struct collection {
    struct arena *arena;
    struct outbox outbox;
};

static void add_event(void *context, const struct counter_key *key, struct state state)
{
    struct collection *collection = context;
    struct outbox_entry entry = {.key = *key, .bytes = arena_copy(collection->arena, state.bytes)};
    take_integer(&entry.bytes, EVENT_ORDER_BYTES, &entry.order);
    *ARENA_PUSH(collection->arena, collection->outbox.items, collection->outbox.count) = entry;
}

/* Returns whether it left none out. */
static bool keep_older(struct outbox *outbox, size_t first, uint64_t wall_ms)
{
    size_t count = outbox->count;
    outbox->count = first;
    for (size_t i = first; i < count; i++)
        if (outbox->items[i].order / ORDERS_PER_MS + ORDER_LAG_MS <= wall_ms ||
            outbox->items[i].order / ORDERS_PER_MS > wall_ms + MINUTE_MS)
            outbox->items[outbox->count++] = outbox->items[i];
    return outbox->count == count;
}

/* Returns whether it got all that were there. A part that takes several steps may show a cell's
 * later event without an earlier one, so its newest wait for the next time. */
static bool list_store(struct archiver *archiver, struct collection *collection, uint64_t wall_ms)
{
    struct listing listing = {add_event, .context = collection};
    bool is_whole = true;
    while (!listing.is_over) {
        size_t first = collection->outbox.count, steps = 0;
        do {
            if (archiver->store->methods->list_events(archiver->session, &listing)) {
                collection->outbox.count = first;
                return false;
            }
            steps++;
        } while (listing.cursor);
        is_whole &= steps == 1 || keep_older(&collection->outbox, first, wall_ms);
    }
    return is_whole;
}

static int compare_entries(const void *left, const void *right)
{
    const struct outbox_entry *a = left, *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

static int append_all(struct archiver *archiver, struct outbox outbox)
{
    int error = 0;
    if (outbox.count)
        qsort(outbox.items, outbox.count, sizeof *outbox.items, compare_entries);
    for (size_t at = 0; !error && at < outbox.count; at += APPENDED_AT_ONCE) {
        uint64_t wall_ms = now_of(archiver).wall_ms;
        error = archive_append(
            &archiver->archive,
            (struct outbox){outbox.items + at, MIN(outbox.count - at, APPENDED_AT_ONCE)}, wall_ms);
        if (!error && outbox.count > APPENDED_AT_ONCE)
            error = archive_trim(&archiver->archive, wall_ms);
    }
    return error;
}

/* Only a leader takes from the shared outbox, so that an event has one id. */
static void collect(struct archiver *archiver, bool is_leader)
{
    struct instant now = now_of(archiver);
    struct arena arena = {0};
    struct collection collection = {.arena = &arena};
    bool is_whole = is_leader && list_store(archiver, &collection, now.wall_ms);
    size_t store_count = collection.outbox.count;
    struct counter_key *keys = ARENA_NEW(&archiver->taken_arena, struct counter_key, store_count);
    for (size_t i = 0; i < store_count; i++)
        keys[i] = collection.outbox.items[i].key;

    int error = registry_read_outbox(archiver->registry, &arena, &collection.outbox);
    uint64_t last_order = collection.outbox.count > store_count
                              ? collection.outbox.items[collection.outbox.count - 1].order
                              : 0;
    error = error ? error : append_all(archiver, collection.outbox);
    if (!error && last_order)
        error = registry_clear_outbox(archiver->registry, last_order);
    if (!note_error(archiver, error)) {
        archiver->taken = keys;
        archiver->taken_count = store_count;
        archiver->collected_until_ms = is_whole ? now.steady_ms : archiver->collected_until_ms;
    }
    if (archiver->store->methods->memory(archiver->store).is_outbox_full)
        log_warning("events come faster than the archive takes them, so notifications are put off");
    archiver->taken_at_ms = now.steady_ms;
    arena_free(&arena);
}

/* Returns whether none is left. One that stays is only taken again, and known. */
static bool release_taken(struct archiver *archiver, bool is_copied)
{
    if (archiver->taken_count && !is_copied &&
        now_of(archiver).steady_ms - archiver->taken_at_ms < COPY_WAIT_MS)
        return false;
    archiver->store->methods->drop_events(archiver->session, archiver->taken,
                                          archiver->taken_count);
    arena_free(&archiver->taken_arena);
    archiver->taken_count = 0;
    archiver->final_event_id = atomic_load(&archiver->archive.last_event_id);
    return true;
}

static void do_chores(struct archiver *archiver)
{
    struct instant now = now_of(archiver);
    if (now.steady_ms < archiver->next_chores_ms &&
        archiver->next_chores_ms - now.steady_ms <= TICK_MS)
        return;
    archiver->next_chores_ms = now.steady_ms + TICK_MS;
    int error = 0;
    for (size_t i = 0; !error && i < SHARDS_PER_TICK; i++)
        error = closings_run(&archiver->archive, archiver->session,
                             archiver->next_shard++ % SHARD_COUNT, now.wall_ms,
                             archiver->paid_until_ms);
    error = error ? error : archive_trim(&archiver->archive, now.wall_ms);
    /* Where others can lead, one whose disk has failed offers to again after a while. */
    if (error || (archiver->peers && archiver->next_shard % SHARD_COUNT == 0))
        note_error(archiver, error);
}

static struct archive_standing take_turn(struct archiver *archiver)
{
    if (!archiver->peers) {
        collect(archiver, true);
        release_taken(archiver, true);
        return (struct archive_standing){.complete_until_ms = archiver->collected_until_ms,
                                         .paid_until_ms = UINT64_MAX};
    }
    struct archive_standing standing = archiver->peers->exchange(
        archiver->peers, &archiver->archive, archiver->collected_until_ms, !archiver->error);
    if (standing.error)
        note_error(archiver, standing.error);
    if (!standing.is_leader) {
        if (archiver->registry->may_have_outbox) /* from when it was a single server */
            collect(archiver, false);
        archiver->taken_count = 0;
        archiver->collected_until_ms = 0;
        archiver->final_event_id = 0;
    } else if (release_taken(archiver, standing.is_copied)) {
        collect(archiver, true);
        standing.complete_until_ms = archiver->collected_until_ms;
    }
    standing.is_busy |= archiver->taken_count > 0;
    return standing;
}

static uint64_t step(void *context)
{
    struct archiver *archiver = context;
    struct archive_standing standing = take_turn(archiver);
    archiver->paid_until_ms = standing.paid_until_ms;
    pthread_mutex_lock(&archiver->lock);
    archiver->complete_until_ms = MAX(archiver->complete_until_ms, standing.complete_until_ms);
    archiver->is_away = standing.is_away || archiver->error;
    bool is_wanted = archiver->wanted_until_ms >= archiver->complete_until_ms && !archiver->is_away;
    pthread_cond_broadcast(&archiver->changed);
    pthread_mutex_unlock(&archiver->lock);
    if (!standing.is_away)
        do_chores(archiver);
    return !standing.is_busy && !is_wanted ? TICK_MS : archiver->peers ? BUSY_TICK_MS : 1;
}

bool archiver_start(struct archiver *archiver)
{
    archiver->session = store_open(archiver->store, NULL);
    return periodic_start(&archiver->periodic, "ration-archive", step, archiver);
}

void archiver_stop(struct archiver *archiver)
{
    periodic_stop(&archiver->periodic);
    pthread_mutex_lock(&archiver->lock);
    archiver->is_stopped = true;
    pthread_mutex_unlock(&archiver->lock);
    store_close(archiver->session);
    arena_free(&archiver->taken_arena);
}

bool archiver_catch_up(struct archiver *archiver)
{
    uint64_t wanted_ms = now_of(archiver).steady_ms, end_ns = uv_hrtime() + CATCH_UP_MS * NS_PER_MS;
    pthread_mutex_lock(&archiver->lock);
    archiver->wanted_until_ms = MAX(archiver->wanted_until_ms, wanted_ms);
    archiver->is_away = false; /* until a new turn says so again */
    periodic_wake(&archiver->periodic);
    while (archiver->complete_until_ms <= wanted_ms && !archiver->is_stopped &&
           !archiver->is_away && uv_hrtime() < end_ns)
        condition_wait(&archiver->changed, &archiver->lock, TICK_MS);
    bool is_complete = archiver->complete_until_ms > wanted_ms;
    pthread_mutex_unlock(&archiver->lock);
    return is_complete;
}
