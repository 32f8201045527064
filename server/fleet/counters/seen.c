#include "fleet/counters/seen.h"

#include "fleet/counters/backlog.h"
#include "fleet/counters/value.h"

struct state seen_peek(struct store_session *session, const struct cell *cell, struct arena *arena)
{
    struct fleet *fleet = fleet_of(session->store);
    uint64_t steady_ms = fleet_now(fleet).steady_ms;
    struct backlog backlog;
    if (backlog_read(
            arena,
            counters_copy(fleet->local->counters, &cell->key, cell->label.class, arena).bytes,
            &backlog))
        return state_at(backlog.view, steady_ms);
    return value_open(counters_copy(fleet->cache, &cell->key, cell->label.class, arena), steady_ms);
}

bool seen_knows(struct store_session *session, const struct cell *cell)
{
    struct arena arena = {0};
    bool is_there = seen_peek(session, cell, &arena).bytes.size;
    arena_free(&arena);
    return is_there;
}

struct ledger_visit {
    table_visit_fn *visit;
    void *context;
};

static void visit_value(void *context, const struct counter_key *key, const struct label *label,
                        struct state value)
{
    const struct ledger_visit *inner = context;
    inner->visit(inner->context, key, label, value_open(value, 0));
}

void seen_visit_ledger(struct store *store, size_t shard_number, table_visit_fn *visit,
                       void *context)
{
    counters_visit(fleet_of(store)->cache, shard_number, AREA_LEDGER, visit_value,
                   &(struct ledger_visit){visit, context});
}
