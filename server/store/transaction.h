/* A pure function on some cells, which a store runs atomically. */
#pragma once

#include "base/buffer.h"
#include "limit/rate.h"
#include "limit/state.h"
#include "store/counter.h"

/* One stored value in a transaction. */
struct cell {
    /* Given by the caller. */
    struct counter_key key;
    struct label label;
    /* How it counts, for a store that has to make up for a charge later. Only a counter has these.
     */
    const struct algorithm *algorithm;
    const struct rate *rate;

    /* Given by the store to `apply`. */
    struct state state;
    bool is_cramped;

    /* Made by `apply`. */
    struct edit edit;
    int64_t
        charged; /* what the edit adds to a counter's use, for a store that has to take it back */
};

/* For a counter. Member by member, since copying a struct that was just built stalls the CPU. */
static inline struct cell *cell_init(struct cell *cell, const struct counter_key *key,
                                     enum counter_class class, const struct algorithm *algorithm,
                                     const struct rate *rate)
{
    memset(cell, 0, sizeof *cell);
    cell->key = *key;
    cell->label.class = class;
    cell->algorithm = algorithm;
    cell->rate = rate;
    return cell;
}

static inline enum cell_role cell_role(const struct cell *cell)
{
    return label_traits(&cell->label)->role;
}

/* How long a transaction's caller will wait for it. */
struct patience {
    uint64_t deadline_ns; /* by uv_hrtime(); 0 for none */
    bool is_cancelled;
};

struct cell_doubt {
    /* Given for a quota: the use that is known to be real, without the doubt's factor. */
    uint64_t known_used;
    /* Made by `apply`: what a refund could not give back to this state, and may to the true one. */
    uint64_t unrefunded;
    /* Given for a receipt: others may have changed the true one. */
    bool is_copy;
    /* What the store keeps with such a one, and `apply` may replace. See decide/deferral.h. */
    struct text deferred;
};

/* What a store says when it cannot get at the true states. Zeroed, there is no doubt. */
struct doubt {
    const char *cause;
    unsigned
        cost_factor; /* others spend from the same states, so each cost counts this many times */
    bool refuses;    /* no call is to pass on such states */
    uint64_t most_wait_ms;    /* the doubt may be over by then */
    struct cell_doubt *cells; /* one for each of the transaction's, during `apply` */
};

struct event_draft {
    const struct cell *about;
    struct text bytes;
};

struct transaction {
    /* Given by the caller, who zeroes the rest. */
    struct cell *cells; /* with distinct keys */
    size_t count;
    /* Reads the states and makes the edits, and has no other effect: a store may run it again. */
    void (*apply)(struct transaction *transaction, struct instant now);
    /* The edits now survive a crash of the process. It may free the transaction, but not submit or
     * flush. It may be NULL. */
    void (*done)(struct transaction *transaction);
    const struct patience *patience; /* may be NULL */
    bool needs_certainty;            /* it fails, rather than run in doubt */
    bool is_repeatable; /* its caller may send it again, and then finds that it has run */
    bool may_defer; /* its first cell is a receipt, whose true state says if it is to run again */

    /* Given by the store: the first two to `apply`, and all to `done`. */
    struct doubt doubt;
    bool is_outbox_full; /* it should add only the events that it must */
    const char *failure; /* if set, it may or may not have run and been stored */

    /* Made by `apply`. */
    struct event_draft *events;
    size_t event_count;
};

/* NULL if there is no doubt. */
static inline struct cell_doubt *doubt_about(const struct transaction *transaction,
                                             const struct cell *cell)
{
    struct cell_doubt *cells = transaction->doubt.cells;
    return cells ? &cells[cell - transaction->cells] : NULL;
}

/* For a store: runs `apply` afresh, on cells that have their states. */
static inline void transaction_apply(struct transaction *transaction, struct instant now)
{
    for (size_t i = 0; i < transaction->count; i++) {
        transaction->cells[i].edit = (struct edit){0};
        transaction->cells[i].charged = 0;
    }
    transaction->event_count = 0;
    transaction->apply(transaction, now);
}

/* For `apply`: the event is stored with the edit of the cell that it is about, or not at all. It
 * borrows the bytes. */
void transaction_add_event(struct transaction *transaction, struct arena *arena,
                           const struct cell *about, struct text bytes);

/* A stored event is a number in this many bytes, then its own. Those of one cell have rising
 * numbers. */
#define EVENT_ORDER_BYTES 8
/* Such numbers follow the wall clock. */
#define ORDERS_PER_MS 1024
