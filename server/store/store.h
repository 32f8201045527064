/* The seam between deciding and storing: sessions that run transactions. */
#pragma once

#include "store/clock.h"
#include "store/table.h"
#include "store/transaction.h"

#include <uv.h>

/* How many transactions it pays to have in hand, so that their cache misses overlap. */
#define STORE_QUEUE_LENGTH 8

#define OVERLOADED "overloaded; try again"

/* For a thread that may not wait. */
struct store_loop {
    uv_loop_t *loop;
    void (*on_done)(void *context); /* after transactions that ended outside a flush */
    void *context;
};

/* A walk through the events. It meets all that are there throughout, in no order, and some perhaps
 * twice. The events of one cell are in one part. */
struct listing {
    /* Given by the caller, who zeroes the rest. `visit` may not use the store. */
    void (*visit)(void *context, const struct counter_key *key, struct state state);
    void *context;

    bool is_over;
    size_t part;
    uint64_t cursor; /* 0 between parts */
};

struct store;
struct store_session;

/* How a store's memory stands. */
struct store_memory {
    bool is_high;        /* until then, every new value has room */
    bool has_overflow;   /* some owner's values are sharing a budget */
    bool is_short;       /* counters will soon have to share, or do */
    bool is_outbox_full; /* events come faster than the archive takes them */
};

struct store_methods {
    struct store_session *(*open)(struct store *store, const struct store_loop *loop);
    void (*close)(struct store_session *session);
    void (*submit)(struct store_session *session, struct transaction *transaction);
    void (*flush)(struct store_session *session);
    /* For a session with no loop. Both return why they failed, or NULL. */
    const char *(*list_events)(struct store_session *session, struct listing *listing);
    const char *(*drop_events)(struct store_session *session, const struct counter_key *keys,
                               size_t count);

    struct store_memory (*memory)(struct store *store);
    /* With whom a new value has to share. */
    enum sharing (*sharing)(struct store *store, const struct label *label);
    /* Whether it is known to be there, which it may be even if not. */
    bool (*knows)(struct store_session *session, const struct cell *cell);
    /* A copy of its state as it was last seen, without waiting. It may be stale, or missing. */
    struct state (*peek)(struct store_session *session, const struct cell *cell,
                         struct arena *arena);
    /* Visits the balances and totals in one shard as they were last seen, under its lock. */
    void (*visit_ledger)(struct store *store, size_t shard_number, table_visit_fn *visit,
                         void *context);
    /* Whether its owner takes a good part of the memory. */
    bool (*is_large_owner)(struct store *store, const struct label *label);
    /* For a session with no loop. Adds to `*count`, and returns why it failed, or NULL. */
    const char *(*purge)(struct store_session *session, const struct purge *purge, uint64_t *count);
};

/* Shared by all threads. Each kind of store embeds one. */
struct store {
    const struct store_methods *methods;
    const struct clock *clock;
    _Atomic(const unsigned char *) secret;
    bool is_remote; /* on a loop, a transaction may outlast the flush */
    /* About how many file descriptors it needs. */
    size_t own_descriptors;
    size_t descriptors_per_session;
};

/* One thread's way into a store. */
struct store_session {
    struct store *store;
    struct instant now;
    bool has_now;
    struct store_memory memory; /* as of then */
    bool is_overloaded;         /* it has all the work that it can do in time, so take on no more */
};

/* With no loop, every transaction is done by the next flush. */
struct store_session *store_open(struct store *store, const struct store_loop *loop);
/* Ends the transactions that are left. Its loop has to run once more. NULL is no session. */
void store_close(struct store_session *session);

/* The time of the calls in hand. It holds still until the next flush, as does `memory`. */
struct instant store_now(struct store_session *session);
struct counter_key store_key(const struct store *store, struct text subject);

/* Transactions that share a cell run in the order given. */
static inline void store_submit(struct store_session *session, struct transaction *transaction)
{
    transaction->is_outbox_full = session->memory.is_outbox_full;
    session->store->methods->submit(session, transaction);
}

void store_flush(struct store_session *session);
