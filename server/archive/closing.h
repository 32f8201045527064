/* How a total gets from its cell into the archive. Once it is over, it is marked as ended and sent
 * there, by whoever reads it first. It leaves the cell only when the archive has it. */
#pragma once

#include "archive/ledger.h"
#include "decide/recording.h"

struct closing {
    /* Given by closing_start. */
    struct transaction transaction;
    struct cell cell;
    struct arena *arena;
    uint64_t paid_until_ms;

    /* The stored rows of its totals, if it is to remove those that they have and send the rest
     * again. */
    struct ledger_rows archived;
    struct totals totals; /* the result, once the store has run it */
};

/* Ends the cell's totals that are over, unless their windows end after `paid_until_ms`. */
struct closing *closing_start(struct store_session *session, struct arena *arena,
                              const struct counter_key *key, uint64_t paid_until_ms,
                              struct ledger_rows archived);

/* For the cells in one shard that this server knows. Returns LMDB's error. */
int closings_run(struct archive *archive, struct store_session *session, size_t shard_number,
                 uint64_t wall_ms, uint64_t paid_until_ms);
