#include "gateway/request_end.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "gateway/relayed.h"

static bool read_costs(struct arena *arena, struct text list, Settlement *settlement)
{
    while (list.size) {
        struct text amount = text_trim(text_take_until(&list, ','));
        if (!amount.size)
            continue;
        CostEntry *entry =
            MESSAGE_ADD(arena, settlement, cost, ration__v1__call__cost_entry__descriptor);
        struct text unit = text_trim(text_take_until(&amount, '='));
        entry->key = to_wire(unit);
        if (!unit.size || name_check(arena, "cost", unit) || settlement->n_cost > MAX_COST_UNITS ||
            !text_to_number(text_trim(amount), &entry->value))
            return false;
    }
    return true;
}

const Settlement *request_end_read(struct arena *arena, struct text receipt, struct text cost)
{
    Settlement *settlement = message_new(arena, &ration__v1__settlement__descriptor);
    settlement->receipt = to_wire(receipt);
    if (!read_costs(arena, cost, settlement)) {
        log_warning("ignored the back end's Ration-Cost %s; write it as tokens=800, images=2",
                    quoted(arena, cost));
        settlement->n_cost = 0;
    }
    settlement->release = !settlement->n_cost;
    return settlement;
}

static void respond(struct rpc *rpc, const Settled *reply)
{
    (void)reply;
    exchange_respond(CONTAINER_OF(rpc, struct exchange, rpc), 204, NULL, TEXT(""));
}

void request_end_handle(struct exchange *exchange)
{
    const struct headers *headers = &exchange->headers;
    rpc_settle(&exchange->rpc,
               request_end_read(&exchange->rpc.arena, headers_find(headers, TEXT(RECEIPT_HEADER)),
                                headers_find(headers, TEXT("Ration-Cost"))),
               respond);
}
