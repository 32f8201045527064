#include "store/transaction.h"

#include <assert.h>

void transaction_add_event(struct transaction *transaction, struct arena *arena,
                           const struct cell *about, struct text bytes)
{
    assert(about >= transaction->cells && about < transaction->cells + transaction->count &&
           about->edit.is_made);
    *ARENA_PUSH(arena, transaction->events, transaction->event_count) =
        (struct event_draft){about, bytes};
}
