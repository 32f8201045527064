#include "archive/closing.h"

#include "base/memory.h"

static bool is_due(const struct total *total, uint64_t wall_ms, uint64_t paid_until_ms)
{
    return !total->has_ended && total_is_over(total, wall_ms) &&
           total->window.end_ms <= paid_until_ms;
}

static bool is_archived(const struct closing *closing, const struct total *total)
{
    for (size_t i = 0; i < closing->archived.count; i++)
        if (closing->archived.items[i]->from_ms == total->window.start_ms &&
            ledger_row_has_ended(closing->archived.items[i], total->opened_ms))
            return true;
    return false;
}

/* A late charge may come from a server that missed the anchor which cut its window short. */
static bool end_as_archived(const struct closing *closing, struct total *total)
{
    uint64_t end_ms = total->window.end_ms;
    for (size_t i = 0; !total->has_ended && i < closing->archived.count; i++) {
        const LedgerRow *row = closing->archived.items[i];
        if (row->from_ms == total->window.start_ms && row->n_ended)
            total->window.end_ms = MIN(total->window.end_ms, row->ended[0]->to_ms);
    }
    return total->window.end_ms != end_ms;
}

static void send_ended(struct closing *closing, const struct total *total, struct instant now)
{
    Ration__V1__LedgerRow__Ended ended = {
        PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(ledger_row__ended)),
        total->opened_ms,
        total->window.end_ms,
        (uint64_t)MAX(total->used, 0),
        (uint64_t)MAX(total->prepaid, 0),
        total->included,
        total->is_unlimited,
        (uint64_t)MAX(total->beyond, 0),
        total->unrecorded};
    closing->cell.edit.is_made = true;
    posting_add_row(&(struct posting){&closing->transaction, closing->arena, .now = now},
                    &closing->cell,
                    &(LedgerRow){.subject = to_wire(closing->totals.subject),
                                 .from_ms = total->window.start_ms,
                                 .n_ended = 1,
                                 .ended = (Ration__V1__LedgerRow__Ended *[]){&ended}});
}

static void close_totals(struct transaction *transaction, struct instant now)
{
    struct closing *closing = CONTAINER_OF(transaction, struct closing, transaction);
    struct totals *totals = &closing->totals;
    *totals =
        totals_read(closing->arena,
                    (struct state){.bytes = arena_copy(closing->arena, closing->cell.state.bytes)});
    size_t count = totals->count;
    totals->count = 0;
    for (struct total *total = totals->items; total < totals->items + count; total++) {
        if (is_archived(closing, total))
            continue;
        closing->cell.edit.is_made |= end_as_archived(closing, total);
        if (total->has_ended ? closing->archived.count > 0
                             : is_due(total, now.wall_ms, closing->paid_until_ms)) {
            total->has_ended = true;
            send_ended(closing, total, now);
        }
        totals->items[totals->count++] = *total;
    }
    if (closing->cell.edit.is_made || totals->count != count)
        closing->cell.edit = totals_write(closing->arena, totals);
}

struct closing *closing_start(struct store_session *session, struct arena *arena,
                              const struct counter_key *key, uint64_t paid_until_ms,
                              struct ledger_rows archived)
{
    struct closing *closing = arena_alloc(arena, sizeof *closing);
    *closing = (struct closing){{&closing->cell, 1, close_totals, .needs_certainty = true},
                                {*key, .label = recording_label(key)},
                                arena,
                                paid_until_ms,
                                .archived = archived};
    store_submit(session, &closing->transaction);
    return closing;
}

struct search {
    struct arena *arena;
    uint64_t wall_ms;
    uint64_t paid_until_ms;
    struct ledger_rows rows; /* those of one cell are adjacent */
};

static void note_due(void *context, const struct counter_key *key, const struct label *label,
                     struct state state)
{
    struct search *search = context;
    struct totals totals =
        totals_read(search->arena, label->class == COUNTER_TOTALS ? state : (struct state){0});
    for (const struct total *total = totals.items; total < totals.items + totals.count; total++) {
        if (!total->has_ended && !is_due(total, search->wall_ms, search->paid_until_ms))
            continue;
        LedgerRow *row = *ARENA_PUSH(search->arena, search->rows.items, search->rows.count) =
            message_new(search->arena, &DESCRIPTOR_OF(ledger_row));
        row->subject = to_wire(arena_copy(search->arena, totals.subject));
        row->key =
            to_wire(arena_copy(search->arena, (struct text){(const char *)key, sizeof *key}));
        row->from_ms = total->window.start_ms;
    }
}

int closings_run(struct archive *archive, struct store_session *session, size_t shard_number,
                 uint64_t wall_ms, uint64_t paid_until_ms)
{
    struct arena arena = {0};
    struct search search = {&arena, wall_ms, .paid_until_ms = paid_until_ms};
    session->store->methods->visit_ledger(session->store, shard_number, note_due, &search);
    LedgerRow **rows = search.rows.items;
    int error = ledger_refresh(archive, &arena, search.rows);
    for (size_t first = 0, end = 1; !error && first < search.rows.count; first = end++) {
        while (end < search.rows.count &&
               text_equal(from_wire(rows[end]->key), from_wire(rows[first]->key)))
            end++;
        closing_start(session, &arena, (const struct counter_key *)rows[first]->key.data,
                      paid_until_ms, (struct ledger_rows){rows + first, end - first});
    }
    if (search.rows.count)
        store_flush(session);
    arena_free(&arena);
    return error;
}
