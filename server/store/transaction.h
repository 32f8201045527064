/* A pure function on some cells, which a store runs atomically. */
#pragma once

#include "base/buffer.h"
#include "limit/rate.h"
#include "limit/state.h"
#include "store/counter.h"

/* One counter of a transaction. */
struct cell {
    /* Given by the caller. */
    struct counter_key key;
    enum counter_class class;
    const struct counter_key *overflow_key; /* stands in if there is no room for a new counter */

    /* How it counts, for a store that has to make up for a charge later. NULL for an answer. */
    const struct algorithm *algorithm;
    const struct rate *rate;

    /* Given by the store to `apply`. */
    struct state state;
    bool is_cramped;
    bool had_no_room; /* with no overflow key, an edit is then ignored */

    /* Made by `apply`. */
    struct edit edit;
};

/* For a store that has no room for the counter. */
void cell_overflow(struct cell *cell);

/* How long a transaction's caller will wait for it. */
struct patience {
    uint64_t deadline_ns; /* by uv_hrtime(); 0 for none */
    bool is_cancelled;
};

/* What a store says when it cannot get at the true states. Zeroed, there is no doubt. */
struct doubt {
    const char *cause;
    unsigned
        cost_factor; /* others spend from the same states, so each cost counts this many times */
    bool refuses;    /* no call is to pass on such states */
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

    /* Given by the store: the first to `apply`, and both to `done`. */
    struct doubt doubt;
    const char *failure; /* if set, it may or may not have run and been stored */
};
