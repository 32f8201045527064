#include "fleet/counters/fallback.h"

#include "base/memory.h"
#include "fleet/counters/mark.h"
#include "fleet/counters/value.h"

#define MAX_DEGRADED_WAIT_MS 2000

/* A transaction on backlogs, on behalf of one on counters or of one change. */
struct on_backlogs {
    struct transaction transaction;
    struct fleet *fleet;
    struct arena arena;
    struct transaction *inner;
    backlog_change_fn *change;
    void *context;
};

static struct state last_known(struct on_backlogs *on_backlogs, const struct cell *cell,
                               struct instant now)
{
    return value_open(counters_copy(on_backlogs->fleet->cache, &cell->key, cell->label.class,
                                    &on_backlogs->arena),
                      now.steady_ms);
}

/* A balance, totals, or a window that may be the quota of either. */
static bool is_billed(const struct transaction *transaction, const struct cell *cell)
{
    if (cell->algorithm != &fixed_window)
        return label_is_in_ledger(&cell->label);
    for (size_t i = 0; i < transaction->count; i++)
        if (label_is_in_ledger(&transaction->cells[i].label))
            return label_traits(&cell->label)->pool == POOL_HOLDER;
    return false;
}

/* `cell` holds the stored backlog, if there is one. */
static struct backlog open_backlog(struct on_backlogs *on_backlogs, const struct cell *cell,
                                   struct instant now)
{
    struct fleet *fleet = on_backlogs->fleet;
    struct backlog backlog;
    if (!backlog_read(&on_backlogs->arena, cell->state.bytes, &backlog)) {
        struct state known = last_known(on_backlogs, cell, now);
        backlog =
            (struct backlog){.replica_count = fleet->replica_count, .base = known, .view = known};
    }
    backlog.algorithm = cell->algorithm;
    if (cell->algorithm && algorithm_takes(cell->algorithm, cell->rate))
        backlog.rate = *cell->rate;
    /* The clock keeps numbers rising after a restore, and the mark when the clock is set back. */
    if (!backlog.payment_number && is_billed(&on_backlogs->transaction, cell))
        backlog.payment_number = MAX(now.wall_ms * ORDERS_PER_MS,
                                     mark_last_seen(fleet, &cell->key, &on_backlogs->arena) + 1);
    return backlog;
}

static struct cell_doubt doubt_of(struct on_backlogs *on_backlogs, const struct cell *cell,
                                  const struct backlog *backlog, struct instant now)
{
    /* A receipt that Valkey has yet to get as it is here has its charges on the backlogs. */
    struct cell_doubt doubt = {.is_copy = backlog->deferred.size ||
                                          text_equal(backlog->base.bytes, backlog->view.bytes),
                               .deferred = backlog->deferred};
    if (backlog->algorithm == &fixed_window && backlog->payment_number)
        doubt.known_used = backlog_known_used(&on_backlogs->arena, backlog,
                                              last_known(on_backlogs, cell, now), now);
    return doubt;
}

static void apply_fallback(struct transaction *transaction, struct instant local)
{
    struct on_backlogs *on_backlogs = CONTAINER_OF(transaction, struct on_backlogs, transaction);
    struct transaction *inner = on_backlogs->inner;
    struct instant now = fleet_now(on_backlogs->fleet);
    /* Each replica then gets its share of what is left, and of what comes back. */
    inner->doubt =
        (struct doubt){"Valkey is slow or away", on_backlogs->fleet->replica_count,
                       on_backlogs->fleet->settings.refuses_in_doubt, MAX_DEGRADED_WAIT_MS,
                       ARENA_NEW(&on_backlogs->arena, struct cell_doubt, inner->count)};
    struct backlog *backlogs = ARENA_NEW(&on_backlogs->arena, struct backlog, inner->count);
    for (size_t i = 0; i < inner->count; i++) {
        backlogs[i] = open_backlog(on_backlogs, &transaction->cells[i], now);
        backlog_rescale(&on_backlogs->arena, &backlogs[i], inner->doubt.cost_factor, now);
        uint64_t slot_id;
        if (backlogs[i].algorithm == &concurrency && slot_id_of(inner, &slot_id))
            backlog_learn_slot(&on_backlogs->arena, &backlogs[i],
                               last_known(on_backlogs, &transaction->cells[i], now), slot_id, now);
        inner->doubt.cells[i] = doubt_of(on_backlogs, &transaction->cells[i], &backlogs[i], now);
        inner->cells[i] = transaction->cells[i];
        now = backlog_time(&backlogs[i], now);
    }
    for (size_t i = 0; i < inner->count; i++)
        inner->cells[i].state = state_at(backlogs[i].view, now.steady_ms);
    transaction_apply(inner, now);
    for (size_t i = 0; i < inner->count; i++) {
        uint64_t unrefunded = inner->doubt.cells[i].unrefunded;
        if (!inner->cells[i].edit.is_made && !unrefunded)
            continue;
        if (unrefunded)
            backlog_add_refund(&on_backlogs->arena, &backlogs[i], unrefunded, now);
        backlogs[i].deferred = inner->doubt.cells[i].deferred;
        backlogs[i].view =
            state_edited(&on_backlogs->arena, inner->cells[i].state, &inner->cells[i].edit);
        transaction->cells[i].label = inner->cells[i].label;
        transaction->cells[i].edit = backlog_write(&on_backlogs->arena, &backlogs[i], now, local);
    }
    inner->doubt.cells = NULL;
    for (size_t i = 0; i < inner->event_count; i++)
        transaction_add_event(transaction, &on_backlogs->arena,
                              &transaction->cells[inner->events[i].about - inner->cells],
                              inner->events[i].bytes);
}

static void run(struct fallback *fallback, struct on_backlogs *on_backlogs)
{
    store_submit(fallback->local, &on_backlogs->transaction);
    store_flush(fallback->local);
    arena_free(&on_backlogs->arena);
}

void fallback_run(struct fallback *fallback, struct transaction *transaction)
{
    struct on_backlogs on_backlogs = {{.count = transaction->count, .apply = apply_fallback},
                                      fallback->fleet,
                                      .inner = transaction};
    size_t size = transaction->count * sizeof(struct cell);
    on_backlogs.transaction.cells =
        memcpy(arena_alloc(&on_backlogs.arena, size), transaction->cells, size);
    run(fallback, &on_backlogs);
}

bool fallback_is_due(const struct fleet *fleet, const struct transaction *transaction)
{
    struct arena arena = {0};
    bool has_backlog = false;
    bool may_be_in_grace = was_lately(fleet->last_fallback_ns);
    for (const struct cell *cell = transaction->cells;
         !has_backlog && cell < transaction->cells + transaction->count; cell++)
        has_backlog =
            (cell_role(cell) != ROLE_COUNTER ||
             (may_be_in_grace && fleet_is_in_grace(fleet, value_lane(&cell->key)))) &&
            counters_copy(fleet->local->counters, &cell->key, cell->label.class, &arena).bytes.size;
    arena_free(&arena);
    return has_backlog;
}

static void apply_change(struct transaction *transaction, struct instant local)
{
    struct on_backlogs *on_backlogs = CONTAINER_OF(transaction, struct on_backlogs, transaction);
    struct instant now = fleet_now(on_backlogs->fleet);
    struct cell *cell = transaction->cells;
    struct backlog backlog = open_backlog(on_backlogs, cell, now);
    cell->edit = on_backlogs->change(on_backlogs->context, &on_backlogs->arena, &backlog)
                     ? backlog_write(&on_backlogs->arena, &backlog, now, local)
                     : (struct edit){.is_made = true};
}

void fallback_change_backlog(struct fallback *fallback, const struct cell *cell,
                             backlog_change_fn *change, void *context)
{
    struct cell own = {cell->key, cell->label, .algorithm = cell->algorithm, .rate = cell->rate};
    run(fallback, &(struct on_backlogs){{&own, 1, .apply = apply_change},
                                        fallback->fleet,
                                        .change = change,
                                        .context = context});
}

struct fallback fallback_open(struct fleet *fleet)
{
    return (struct fallback){fleet, store_open(&fleet->local->store, NULL)};
}
