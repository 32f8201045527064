#include "store/local.h"

#include "base/memory.h"
#include "store/record.h"
#include "store/ring.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

struct local_session {
    struct store_session session;
    struct local_store *local;
    struct transaction *queue[STORE_QUEUE_LENGTH];
    size_t queued;
    bool is_running;
    struct buffer records;
};

/* Shards in ascending order, which is the order of locking. */
struct shard_set {
    size_t count;
    struct shard *shards[SHARD_COUNT];
};

static void lock_shards(struct shard_set *set, struct counters *counters,
                        const struct transaction *transaction)
{
    set->count = 0;
    for (size_t i = 0; i < transaction->count; i++) {
        struct shard *shard = counters_shard(counters, &transaction->cells[i].key);
        size_t place = set->count;
        while (place > 0 && set->shards[place - 1] > shard)
            place--;
        if (place > 0 && set->shards[place - 1] == shard)
            continue;
        for (size_t later = set->count++; later > place; later--)
            set->shards[later] = set->shards[later - 1];
        set->shards[place] = shard;
    }
    for (size_t i = 0; i < set->count; i++)
        pthread_mutex_lock(&set->shards[i]->lock);
}

static void unlock_shards(const struct shard_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        pthread_mutex_unlock(&set->shards[i]->lock);
}

/* Another thread may have read the clock later and got here first. No counter sees time go back. */
static struct instant agree_on_time(const struct shard_set *set, struct instant now)
{
    uint64_t steady_ms = now.steady_ms;
    for (size_t i = 0; i < set->count; i++)
        steady_ms = MAX(steady_ms, set->shards[i]->steady_ms);
    for (size_t i = 0; i < set->count; i++)
        set->shards[i]->steady_ms = steady_ms;
    return (struct instant){steady_ms, now.wall_ms + (steady_ms - now.steady_ms)};
}

static void read_cells(struct counters *counters, struct transaction *transaction,
                       uint64_t steady_ms)
{
    for (size_t i = 0; i < transaction->count; i++) {
        struct cell *cell = &transaction->cells[i];
        cell->state = state_at(
            table_find(counters_table(counters, &cell->key, cell->label.class), &cell->key),
            steady_ms);
        cell->is_cramped = usage_is_cramped(&counters->usage, &cell->label);
    }
}

/* It goes into the shard of its cell, which is locked. */
static void write_event(struct local_session *session, const struct event_draft *draft,
                        struct instant now)
{
    struct local_store *store = session->local;
    uint64_t last = store->last_event_order, order;
    do
        order = MAX(last + 1, now.wall_ms * ORDERS_PER_MS);
    while (!atomic_compare_exchange_weak(&store->last_event_order, &last, order));

    struct buffer bytes = {0};
    buffer_add_integer(&bytes, order, EVENT_ORDER_BYTES);
    buffer_add(&bytes, draft->bytes);
    struct counter_key key = counter_key_beside(&draft->about->key);
    struct edit edit = {.tail = buffer_text(&bytes), .expires_ms = LAST_EXPIRY_MS};
    const struct label label = {.class = COUNTER_EVENT};
    record_write(&session->records, &key, &label,
                 table_edit(counters_table(store->counters, &key, COUNTER_EVENT), &key, &label,
                            &edit, &store->counters->usage));
    buffer_free(&bytes);
}

static void write_cells(struct local_session *session, struct transaction *transaction,
                        struct instant now)
{
    const struct local_store *store = session->local;
    session->records.size = 0;
    for (struct cell *cell = transaction->cells; cell < transaction->cells + transaction->count;
         cell++) {
        if (!cell->edit.is_made)
            continue;
        struct table *table = counters_table(store->counters, &cell->key, cell->label.class);
        struct state state =
            table_edit(table, &cell->key, &cell->label, &cell->edit, &store->counters->usage);
        record_write_change(&session->records, &cell->key, &cell->label, cell->state,
                            cell->edit.kept, state);
    }
    for (size_t i = 0; i < transaction->event_count; i++)
        write_event(session, &transaction->events[i], now);
    /* Under the locks, so that each counter's records are in the order of its changes. */
    if (store->ring && session->records.size)
        ring_append(store->ring, buffer_text(&session->records), now.steady_ms);
}

static void run(struct local_session *session, struct transaction *transaction)
{
    struct counters *counters = session->local->counters;
    struct shard_set set;
    lock_shards(&set, counters, transaction);
    struct instant now = agree_on_time(&set, store_now(&session->session));
    read_cells(counters, transaction, now.steady_ms);
    transaction_apply(transaction, now);
    write_cells(session, transaction, now);
    unlock_shards(&set);
    if (transaction->done)
        transaction->done(transaction);
}

/* In a tight loop, since each address misses the TLB too, and only close ones are walked together.
 */
static void prefetch_queue(const struct local_session *session)
{
    for (size_t i = 0; i < session->queued; i++) {
        const struct transaction *transaction = session->queue[i];
        for (size_t j = 0; j < transaction->count; j++) {
            const struct cell *cell = &transaction->cells[j];
            table_prefetch(counters_table(session->local->counters, &cell->key, cell->label.class),
                           &cell->key);
        }
    }
}

/* Totals never fit their slots. The lock costs less than the miss that it spares. */
static void prefetch_totals(const struct local_session *session)
{
    for (size_t i = 0; i < session->queued; i++) {
        const struct transaction *transaction = session->queue[i];
        for (const struct cell *cell = transaction->cells;
             cell < transaction->cells + transaction->count; cell++) {
            if (cell->label.class != COUNTER_TOTALS)
                continue;
            struct shard *shard = counters_shard(session->local->counters, &cell->key);
            pthread_mutex_lock(&shard->lock);
            table_prefetch_state(&shard->tables[AREA_LEDGER], &cell->key);
            pthread_mutex_unlock(&shard->lock);
        }
    }
}

static void run_queue(struct local_session *session)
{
    prefetch_queue(session);
    prefetch_totals(session);
    session->is_running = true;
    for (size_t i = 0; i < session->queued; i++)
        run(session, session->queue[i]);
    session->is_running = false;
    session->queued = 0;
}

static struct local_session *own_session(struct store_session *session)
{
    struct local_session *own = CONTAINER_OF(session, struct local_session, session);
    assert(!own->is_running);
    return own;
}

static void submit(struct store_session *base, struct transaction *transaction)
{
    struct local_session *session = own_session(base);
    if (session->queued == STORE_QUEUE_LENGTH)
        run_queue(session);
    for (size_t i = 0; i < transaction->count; i++)
        __builtin_prefetch(counters_shard(session->local->counters, &transaction->cells[i].key), 1);
    session->queue[session->queued++] = transaction;
}

static void flush(struct store_session *session)
{
    run_queue(own_session(session));
}

static void visit_listed(void *context, const struct counter_key *key, const struct label *label,
                         struct state state)
{
    (void)label;
    const struct listing *listing = context;
    listing->visit(listing->context, key, state);
}

static const char *list_events(struct store_session *session, struct listing *listing)
{
    struct counters *counters = own_session(session)->local->counters;
    listing->is_over = !counters->usage.counters[POOL_EVENT];
    if (listing->is_over)
        return NULL;
    counters_visit(counters, listing->part++, AREA_EVENTS, visit_listed, listing);
    listing->is_over = listing->part == SHARD_COUNT;
    return NULL;
}

static void remove_cell(struct transaction *transaction, struct instant now)
{
    (void)now;
    transaction->cells->edit.is_made = true;
}

static const char *drop_events(struct store_session *session, const struct counter_key *keys,
                               size_t count)
{
    for (size_t i = 0; i < count; i++)
        run(own_session(session),
            &(struct transaction){&(struct cell){keys[i], .label = {.class = COUNTER_EVENT}}, 1,
                                  .apply = remove_cell});
    return NULL;
}

static struct counters *counters_of(struct store *store)
{
    return CONTAINER_OF(store, struct local_store, store)->counters;
}

static struct store_memory describe_memory(struct store *store)
{
    const struct usage *usage = &counters_of(store)->usage;
    return (struct store_memory){usage_is_high(usage), usage->counters[POOL_OVERFLOW] > 0,
                                 usage_is_short(usage), usage_is_outbox_full(usage)};
}

static enum sharing find_sharing(struct store *store, const struct label *label)
{
    const struct usage *usage = &counters_of(store)->usage;
    return usage_sharing(usage, label, usage_room(usage, label_traits(label)->pool));
}

static bool knows(struct store_session *session, const struct cell *cell)
{
    struct shard *shard = counters_shard(counters_of(session->store), &cell->key);
    pthread_mutex_lock(&shard->lock);
    struct state state = table_find(&shard->tables[label_traits(&cell->label)->area], &cell->key);
    bool is_there = state.expires_ms > MAX(shard->steady_ms, store_now(session).steady_ms);
    pthread_mutex_unlock(&shard->lock);
    return is_there;
}

static struct state peek(struct store_session *session, const struct cell *cell,
                         struct arena *arena)
{
    return state_at(
        counters_copy(counters_of(session->store), &cell->key, cell->label.class, arena),
        store_now(session).steady_ms);
}

static void visit_ledger(struct store *store, size_t shard_number, table_visit_fn *visit,
                         void *context)
{
    counters_visit(counters_of(store), shard_number, AREA_LEDGER, visit, context);
}

static bool is_large_owner(struct store *store, const struct label *label)
{
    return usage_is_large_owner(&counters_of(store)->usage, label);
}

static const char *purge_counters(struct store_session *session, const struct purge *purge,
                                  uint64_t *count)
{
    struct local_store *local = own_session(session)->local;
    uint64_t removed = counters_purge(local->counters, purge);
    if (removed && local->ring)
        ring_note_omission(local->ring);
    *count += removed;
    return NULL;
}

static struct store_session *open_session(struct store *store, const struct store_loop *loop)
{
    (void)loop;
    struct local_session *session = must(malloc(sizeof *session));
    *session = (struct local_session){{.store = store},
                                      .local = CONTAINER_OF(store, struct local_store, store)};
    return &session->session;
}

static void close_session(struct store_session *base)
{
    struct local_session *session = own_session(base);
    run_queue(session);
    buffer_free(&session->records);
    free(session);
}

void local_store_init(struct local_store *local, uint64_t max_bytes, const struct clock *clock,
                      const unsigned char *secret)
{
    static const struct store_methods methods = {
        open_session, close_session,   submit,        flush, list_events,
        drop_events,  describe_memory, find_sharing,  knows, peek,
        visit_ledger, is_large_owner,  purge_counters};
    *local = (struct local_store){{&methods, clock, .secret = secret},
                                  .counters = counters_create(max_bytes)};
}

void local_store_free(struct local_store *local)
{
    counters_free(local->counters);
}

void local_store_keep_copy(const struct local_store *local, const struct counter_key *key,
                           const struct label *label, struct state state)
{
    struct arena arena = {0};
    struct buffer record = {.arena = &arena};
    record_write_copy(&record, key, label, state);
    if (local->ring)
        ring_append(local->ring, buffer_text(&record), clock_now(local->store.clock).steady_ms);
    arena_free(&arena);
}
