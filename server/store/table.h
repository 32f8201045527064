/* A hash table of counters in 32-byte slots. The caller locks. All of its keys have the same low
 * ten bits in bytes 8 and 9, which say where it is among others. Zeroed, it is empty. */
#pragma once

#include "limit/state.h"
#include "store/usage.h"

#include <stdatomic.h>

struct table {
    /* Atomic so that table_prefetch can do without the lock. */
    _Atomic(struct slot *) slots;
    _Atomic uint32_t capacity;
    uint32_t count;
    uint16_t place;           /* those bits */
    uint64_t first_expiry_ms; /* no later than the true one */
};

void table_prefetch(const struct table *table, const struct counter_key *key);
/* The step after that, under the lock: for a state that is too large for its slot. */
void table_prefetch_state(const struct table *table, const struct counter_key *key);

/* Expired counters are found too. The bytes last until the table next changes. */
struct state table_find(const struct table *table, const struct counter_key *key);

/* Returns the new state. A counter keeps the class and owner that it was made with. */
struct state table_edit(struct table *table, const struct counter_key *key,
                        const struct label *label, const struct edit *edit, struct usage *usage);

/* Removes what has expired, and what `purge` names unless that is NULL. Returns how many that were.
 */
size_t table_remove(struct table *table, uint64_t steady_ms, const struct purge *purge,
                    struct usage *usage);
/* Gives spare memory back. */
void table_shrink(struct table *table);

typedef void table_visit_fn(void *context, const struct counter_key *key, const struct label *label,
                            struct state state);
void table_visit(const struct table *table, table_visit_fn *visit, void *context);
