#include "archive/report.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "decide/balance.h"
#include "decide/subject.h"

#define BALANCES_AT_ONCE 1000

static uint64_t overage_of(const UsageRow *row, const struct total *total)
{
    uint64_t used = row->used + total->unrecorded;
    uint64_t uncovered = used - MIN(used, row->prepaid + row->included);
    return row->unlimited ? 0 : MIN(uncovered, (uint64_t)MAX(total->beyond, 0));
}

UsageRow *report_total(const struct report *report, struct text subject_bytes,
                       const struct total *total)
{
    struct subject subject = subject_read(report->arena, subject_bytes);
    const struct limit *limit = policy_find_limit(report->policy, subject.limit);
    UsageRow *row = arena_alloc(report->arena, sizeof *row);
    *row = (UsageRow){
        PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(usage_row)),
        .limit = to_wire(limit && text_equal(limit->stored_name, subject.limit) ? limit->name
                                                                                : subject.limit),
        .from_ms = total->window.start_ms,
        .to_ms = total->window.end_ms,
        .used = (uint64_t)MAX(total->used, 0),
        .prepaid = (uint64_t)MAX(total->prepaid, 0),
        .included = total->included,
        .ended = total->has_ended,
        .unlimited = total->is_unlimited,
    };
    row->overage = overage_of(row, total);
    for (size_t i = 0; i < subject.count; i++)
        PAIR_ADD(report->arena, row, per, DESCRIPTOR_OF(usage_row__per_entry),
                 subject.values[i].name, subject.values[i].value);
    return row;
}

/* A window's further total has only what its earlier ones, with `counted`, left of the quota. */
static void add_total(const struct report *report, const struct ledger_query *query,
                      const LedgerRow *row, const struct total *total, uint64_t *counted,
                      UsagePage *page)
{
    if (total->window.end_ms <= query->from_ms)
        return;
    UsageRow *shown = report_total(report, from_wire(row->subject), total);
    shown->included -= MIN(shown->included, *counted);
    shown->overage = overage_of(shown, total);
    *counted += total->unrecorded + shown->used - MIN(shown->used, shown->prepaid);
    *ARENA_PUSH(report->arena, page->rows, page->n_rows) = shown;
}

static void add_row(const struct report *report, const struct ledger_query *query,
                    const LedgerRow *row, const struct closing *closing, UsagePage *page)
{
    uint64_t counted = 0;
    for (size_t i = 0; i < row->n_ended; i++) {
        const Ration__V1__LedgerRow__Ended *ended = row->ended[i];
        add_total(report, query, row,
                  &(struct total){{row->from_ms, ended->to_ms},
                                  .used = (int64_t)ended->used,
                                  .prepaid = (int64_t)ended->prepaid,
                                  .beyond = (int64_t)ended->beyond,
                                  .unrecorded = ended->unrecorded,
                                  .included = ended->included,
                                  .is_unlimited = ended->unlimited,
                                  .has_ended = true},
                  &counted, page);
    }
    for (size_t i = 0; closing && i < closing->totals.count; i++) {
        const struct total *total = &closing->totals.items[i];
        if (total->window.start_ms == row->from_ms && !ledger_row_has_ended(row, total->opened_ms))
            add_total(report, query, row, total, &counted, page);
    }
}

static bool has_total(const struct closing *closing, const LedgerRow *row)
{
    for (size_t i = 0; i < closing->totals.count; i++)
        if (closing->totals.items[i].window.start_ms == row->from_ms &&
            closing->totals.items[i].opened_ms == row->opened_ms)
            return true;
    return false;
}

const char *report_usage(const struct report *report, struct ledger_query *query,
                         uint64_t paid_until_ms, UsagePage *page)
{
    struct ledger_rows rows = {0};
    int error = ledger_find_totals(report->archive, report->arena, query, &rows);
    struct closing **closings = ARENA_NEW(report->arena, struct closing *, rows.count);
    for (size_t i = 0; !error && i < rows.count; i++)
        if (rows.items[i]->opened_ms)
            closings[i] = closing_start(
                report->session, report->arena, (const struct counter_key *)rows.items[i]->key.data,
                paid_until_ms, (struct ledger_rows){&rows.items[i], rows.items[i]->n_ended > 0});
    store_flush(report->session);
    for (size_t i = 0; !error && i < rows.count; i++) {
        if (closings[i] && closings[i]->transaction.failure)
            return closings[i]->transaction.failure;
        /* It has moved to the archive since the row was read. */
        if (closings[i] && !has_total(closings[i], rows.items[i]))
            error = ledger_refresh(report->archive, report->arena,
                                   (struct ledger_rows){&rows.items[i], 1});
        if (!error)
            add_row(report, query, rows.items[i], closings[i], page);
    }
    return error ? mdb_strerror(error) : NULL;
}

struct balance_reading {
    struct transaction transaction;
    struct cell cell;
    struct credit credit;
    int64_t balance;
};

static void read_balance(struct transaction *transaction, struct instant now)
{
    struct balance_reading *reading =
        CONTAINER_OF(transaction, struct balance_reading, transaction);
    struct budget budget = {.now = now, .state = reading->cell.state};
    prepaid.open(&budget);
    if (reading->credit.grant_count >= budget.balance.credit.grant_count)
        budget.balance.credit = reading->credit;
    reading->balance = prepaid_balance(&budget);
}

static void check_balances(const struct report *report, const struct directory *directory,
                           struct arena *arena, struct ledger_rows rows, struct findings *findings)
{
    struct balance_reading *readings = ARENA_NEW(arena, struct balance_reading, rows.count);
    struct subject *subjects = ARENA_NEW(arena, struct subject, rows.count);
    for (size_t i = 0; i < rows.count; i++) {
        subjects[i] = subject_read(arena, from_wire(rows.items[i]->subject));
        struct text org = subject_value(&subjects[i], "org");
        struct buffer name = {.arena = arena};
        balance_name_write(&name, rows.items[i]->identity, org.size ? ACCOUNT_ORG : ACCOUNT_HOLDER,
                           text_or(org, subject_value(&subjects[i], "holder")));
        readings[i] = (struct balance_reading){
            {&readings[i].cell, 1, .apply = read_balance},

            .credit = directory_find_credit(directory, buffer_text(&name))};
        balance_cell_init(&readings[i].cell, report->session->store, buffer_text(&name));
        store_submit(report->session, &readings[i].transaction);
    }
    store_flush(report->session);
    for (size_t i = 0; i < rows.count; i++)
        if (readings[i].balance && subjects[i].count)
            findings_add(findings,
                         "the %.*s %s has a balance of %ld in the prepaid limit %s, which is gone "
                         "or has another unit or `per`. "
                         "To rename it, give it `stored_as: %.*s`; to remove it, first grant each "
                         "balance to 0",
                         TEXT_ARG(subjects[i].values->name),
                         quoted(arena, subjects[i].values->value), readings[i].balance,
                         quoted(arena, subjects[i].limit), TEXT_ARG(subjects[i].limit));
}

const char *report_orphaned_balances(struct report *report, struct store *store,
                                     const struct directory *directory, struct findings *findings)
{
    struct ledger_query query = {.most = BALANCES_AT_ONCE};
    int error;
    do {
        struct arena arena = {0};
        struct ledger_rows rows = {0};
        error = ledger_find_other_balances(report->archive, &arena, report->policy, &query, &rows);
        if (!error && rows.count && !report->session)
            report->session = store_open(store, NULL);
        if (!error && rows.count)
            check_balances(report, directory, &arena, rows, findings);
        query.position = arena_copy(report->arena, query.position);
        arena_free(&arena);
    } while (!error && query.position.size);
    store_close(report->session);
    return error ? mdb_strerror(error) : NULL;
}
