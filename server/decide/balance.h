/* Prepaid balances, and the overages that they pay.
 *
 * Grants are kept with the accounts, and spending in the balance's cell. A grant is also copied
 * into the cell, so that it counts at once wherever the accounts are a moment behind. */
#pragma once

#include "decide/meter.h"

/* `name` is as balance_name_write gives it. */
void balance_cell_init(struct cell *cell, const struct store *store, struct text name);
/* For a prepaid match. */
void balance_make_cell(const struct decision *decision, struct match *match, struct cell *cell);
/* Once its budget is open. */
void balance_judge(struct match *match);
void balance_finish(const struct posting *posting, struct match *match);

/* For open matches that are about to be charged: sets what each balance pays of their costs. Limits
 * that share a balance count the same use, so it pays the largest shortfall once. */
void overages_split(const struct transaction *transaction, struct match *matches, size_t count);
/* After that: refuses where a window and its balance together have too little. */
void overages_judge(const struct transaction *transaction, struct match *matches, size_t count);
/* Likewise, since only then is it known which balances a Charge would overdraw. */
bool balances_have_room(const struct match *matches, size_t count);

/* Copies the directory's grants into one balance's cell. */
struct balance_update {
    struct transaction transaction;
    struct cell cell;
    struct match match;
    struct meter meter;
    struct arena *arena;
    bool keeps_no_history;
    int64_t balance; /* the result, once the store has run it */
};

struct balance_update *balance_update_start(struct decider *decider, struct arena *arena,
                                            const struct limit *limit, const Credit *credit);
