/* The totals of a recorded limit, as calls and receipts change them. Each is announced to the
 * archive when it opens, and goes there when it has ended. */
#pragma once

#include "decide/meter.h"
#include "limit/totals.h"

/* What a receipt has added to one total, which it keeps from ending. */
struct recorded_part {
    uint64_t from_ms;
    uint64_t used;
    uint64_t prepaid;
};

struct recorded_parts {
    struct recorded_part *items;
    size_t count;
};

/* For totals whose counter has no owner, or is not known. Such a one is its account's only one. */
static inline struct label recording_label(const struct counter_key *key)
{
    return (struct label){COUNTER_TOTALS, .owner = load_integer(key->bytes + 2, OWNER_BYTES)};
}

/* That of a counter's totals. Returns it. */
struct cell *recording_make_cell(struct cell *cell, const struct cell *counter,
                                 const struct rate *rate);

/* Adds the match's cost. With a receipt, that lasts for `receipt_ms`. */
void recording_charge(const struct posting *posting, struct match *match, uint64_t receipt_ms);
/* With 0 for `charged_at_ms`, it goes by the running window. */
void recording_refund(const struct posting *posting, const struct match *match,
                      uint64_t charged_at_ms);

uint64_t recorded_sum(const struct recorded_parts *parts);

struct recorded_change {
    uint64_t total;    /* the receipt's */
    uint64_t repaid;   /* of a lower total, what went back to the balance */
    uint64_t renew_ms; /* how long it stays open from now; 0 if it closes */
};

/* For a Settle. Of a higher total, the match's meter says what the balance paid. */
void recording_settle(const struct posting *posting, const struct match *match,
                      struct recorded_parts *parts, struct recorded_change change);

/* For any other edit of such a cell: announces the totals that it opens. */
void recording_announce(const struct posting *posting, const struct cell *cell);
