/* Stored: what has been spent, how many grants there were, their sum, and what is unseen, if any.
 */
#include "limit/algorithm.h"

#include "base/memory.h"

static void prepaid_open(struct budget *budget)
{
    struct text rest = budget->state.bytes;
    struct balance *balance = &budget->balance;
    *balance = (struct balance){0};
    budget->used = budget->reset_ms = budget->window_ms = 0;
    if (take_varint64(&rest, &budget->used) && take_varint64(&rest, &balance->credit.grant_count) &&
        take_signed(&rest, &balance->credit.granted) && rest.size)
        take_varint64(&rest, &balance->unseen);
}

void prepaid_save(struct budget *budget)
{
    const struct balance *balance = &budget->balance;
    char *start = arena_alloc(budget->arena, 4UL * MAX_VARINT_BYTES);
    char *end = put_signed(put_varint(put_varint(start, budget->used), balance->credit.grant_count),
                           balance->credit.granted);
    if (balance->unseen)
        end = put_varint(end, balance->unseen);
    *budget->edit = (struct edit){true, 0, {start, (size_t)(end - start)}, LAST_EXPIRY_MS};
}

static void prepaid_charge(struct budget *budget, uint64_t cost)
{
    cost = MIN(cost, MAX_USED - budget->used);
    budget->used += cost;
    budget->balance.unseen += cost;
    prepaid_save(budget);
}

static void prepaid_refund(struct budget *budget, uint64_t cost, uint64_t age_ms)
{
    (void)age_ms;
    budget->unrefunded = cost - MIN(budget->used, cost);
    if (!budget->used)
        return;
    budget->used -= MIN(budget->used, cost);
    budget->balance.unseen -= MIN(budget->balance.unseen, cost);
    prepaid_save(budget);
}

const struct algorithm prepaid = {"prepaid", .open = prepaid_open, .charge = prepaid_charge,
                                  .refund = prepaid_refund};
