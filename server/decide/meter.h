/* What a match has beyond a plain count: an overage, a balance, totals, thresholds or a ban. A call
 * and a Settle share this arithmetic. */
#pragma once

#include "decide/decision.h"
#include "wire/admin.h"

/* Receipts store these. */
enum overage {
    OVERAGE_REFUSED,
    OVERAGE_ALLOWED,
    OVERAGE_PREPAID,
};

struct meter {
    const struct decision *decision; /* NULL in a Settle, whose receipt gives the next two */
    struct text subject;             /* see meter_subject */
    struct text org;

    enum overage overage;
    uint64_t payer_identity;
    struct match *payer;  /* its prepaid limit */
    uint64_t paid;        /* the part of its cost that came from there */
    struct credit credit; /* of a balance, as the directory has it */
    bool may_not_open;    /* memory is short, so a balance that has no state is to get none */

    /* Each may be NULL. */
    struct cell *totals;
    struct cell *notice;
    struct cell *ban;

    uint64_t recorded_from_ms; /* the window of the total that it went to */
    uint64_t ban_left_ms;
    bool has_started_ban;
};

/* One run of a transaction. */
struct posting {
    struct transaction *transaction;
    struct arena *arena;
    struct instant now;
    bool keeps_no_history;
};

static inline struct posting posting_of(const struct decision *decision)
{
    return (struct posting){(struct transaction *)&decision->transaction, decision->arena,
                            decision->now, decision->decider->keeps_no_history};
}

static inline unsigned posting_factor(const struct posting *posting)
{
    return posting->transaction->doubt.cost_factor ? posting->transaction->doubt.cost_factor : 1;
}

/* If not, a threshold is left for the next call to tell. */
static inline bool posting_may_notify(const struct posting *posting)
{
    return !posting->transaction->doubt.cause && !posting->transaction->is_outbox_full;
}

#define MAX_METER_CELLS 3

/* Once the matches are found: gives them their meters, adds the balances that pay overages, and
 * moves those that are only recorded to the end. */
void meters_find(struct decision *decision);
/* For one match that has its numbers. It finds no payer. */
void meter_attach(const struct decision *decision, struct match *match);
/* For a match whose counter is `counter`. Names them from `cells` on, and returns how many. */
size_t meter_make_cells(struct match *match, const struct cell *counter, struct cell *cells,
                        bool keeps_no_history);

/* Of those, only the notice of the thresholds that have been told. */
size_t meter_make_notice(struct match *match, const struct cell *counter, struct cell *cell);

/* Whose counter it is; see decide/subject.h. */
struct text meter_subject(const struct match *match);

/* After its counter has been charged: tells of thresholds, and of a new balance. */
void meter_finish(const struct posting *posting, struct match *match);

/* An event about the match's counter, for posting_add_event. */
Event *meter_new_event(const struct posting *posting, const struct match *match, const char *type);
/* Both go to the archive with the edit of the cell. */
void posting_add_event(const struct posting *posting, const struct cell *about, Event *event);
void posting_add_row(const struct posting *posting, const struct cell *about, LedgerRow *row);
