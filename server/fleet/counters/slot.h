/* One request's slot. It is no amount, so it is made up for by its id. Pure. */
#pragma once

#include "limit/algorithm.h"
#include "store/transaction.h"

struct slot {
    uint64_t id;
    struct state state; /* of a counter that has only this one */
};

/* That of the transaction's receipt. False if it has none. */
bool slot_id_of(const struct transaction *transaction, uint64_t *id);
/* The slot that the transaction took in that cell when it last ran, at `then`. Its state is empty
 * if it took none. */
struct slot slot_taken(struct arena *arena, const struct transaction *transaction,
                       const struct cell *cell, struct instant then);
/* The edit is not made if the state has no such slot. */
struct edit slot_free(struct arena *arena, struct state state, uint64_t id, struct instant now);
