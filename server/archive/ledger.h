/* The archive's rows: one for each balance, and for each recorded counter in each window. A row has
 * the totals that have ended. Running ones are in the store, and their rows say where. */
#pragma once

#include "archive/archive.h"

struct ledger_rows {
    LedgerRow **items;
    size_t count;
};

/* What is empty or 0 does not narrow it. */
struct ledger_query {
    struct text limit; /* its stored name */
    struct text holder;
    struct text org;
    uint64_t from_ms; /* it may give windows that ended earlier, too */
    uint64_t to_ms;
    size_t most;
    struct text position; /* where to start; afterwards where to go on, or empty at the end */
};

int ledger_find_totals(struct archive *archive, struct arena *arena, struct ledger_query *query,
                       struct ledger_rows *rows);
/* Those of limits that the policy does not have. Of the query, it uses `most` and `position`. */
int ledger_find_other_balances(struct archive *archive, struct arena *arena,
                               const struct policy *policy, struct ledger_query *query,
                               struct ledger_rows *rows);
/* Replaces each by the stored one of its counter and window, if there is one. */
int ledger_refresh(struct archive *archive, struct arena *arena, struct ledger_rows rows);

bool ledger_row_has_ended(const LedgerRow *row, uint64_t opened_ms);

/* For archive.c. With `stores` unset, it only says whether the row adds anything. */
int ledger_index(struct database_txn *txn, const LedgerRow *row, bool stores, bool *is_news);
int ledger_unindex(struct database_txn *txn, const LedgerRow *row);
