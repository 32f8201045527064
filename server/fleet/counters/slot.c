#include "fleet/counters/slot.h"

#include "decide/receipt.h"

static const struct cell *find_receipt(const struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->count; i++)
        if (cell_role(&transaction->cells[i]) == ROLE_RECEIPT)
            return &transaction->cells[i];
    return NULL;
}

bool slot_id_of(const struct transaction *transaction, uint64_t *id)
{
    const struct cell *receipt = find_receipt(transaction);
    *id = receipt ? receipt_slot_id(&receipt->key) : 0;
    return receipt;
}

struct slot slot_taken(struct arena *arena, const struct transaction *transaction,
                       const struct cell *cell, struct instant then)
{
    const struct cell *receipt =
        cell->algorithm == &concurrency && cell->edit.is_made ? find_receipt(transaction) : NULL;
    /* A Consume makes its receipt, where a Settle finds one. */
    if (!receipt || receipt->state.bytes.size)
        return (struct slot){0};
    struct edit edit = {0};
    struct budget budget = {cell->rate, then, .arena = arena, .edit = &edit,
                            .slot_id = receipt_slot_id(&receipt->key)};
    concurrency.open(&budget);
    concurrency.charge(&budget, 1);
    return (struct slot){budget.slot_id, {edit.tail, edit.expires_ms}};
}

struct edit slot_free(struct arena *arena, struct state state, uint64_t id, struct instant now)
{
    struct edit edit = {0};
    struct budget budget = {
        .now = now, .state = state, .arena = arena, .edit = &edit, .slot_id = id};
    concurrency.open(&budget);
    concurrency.refund(&budget, 1, 0);
    return edit;
}
