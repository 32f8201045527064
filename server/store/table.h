/* A hash table of counters in 32-byte slots. The caller locks. Zeroed, it is empty. */
#pragma once

#include "limit/state.h"
#include "store/counter.h"

#include <stdatomic.h>

struct table {
    /* Atomic so that table_prefetch can do without the lock. */
    _Atomic(struct slot *) slots;
    _Atomic uint32_t capacity;
    uint32_t count;
    uint64_t first_expiry_ms; /* no later than the true one */
};

/* What tables hold, by class. Any number of them may share one of these. */
struct table_usage {
    _Atomic int64_t counters[COUNTER_CLASSES];
    _Atomic int64_t bytes[COUNTER_CLASSES];
};

void table_prefetch(const struct table *table, const struct counter_key *key);

/* Expired counters are found too. The bytes last until the table next changes. */
struct state table_find(const struct table *table, const struct counter_key *key);

/* Returns the new state. A counter keeps the class that it was made with. */
struct state table_edit(struct table *table, const struct counter_key *key,
                        enum counter_class class, const struct edit *edit,
                        struct table_usage *usage);

/* Removes what has expired, and gives spare memory back. */
void table_expire(struct table *table, uint64_t steady_ms, struct table_usage *usage);

typedef void table_visit_fn(void *context, const struct counter_key *key, enum counter_class class,
                            struct state state);
void table_visit(const struct table *table, table_visit_fn *visit, void *context);
