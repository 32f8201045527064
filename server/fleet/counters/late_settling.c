#include "fleet/counters/late_settling.h"

#include "base/memory.h"
#include "decide/deferral.h"

#define RECEIPTS_AT_ONCE 500

struct late_receipt {
    struct cell cell;
    struct backlog backlog;
    bool has_failed;
};

struct late_receipts {
    struct arena arena;
    struct late_receipt *items;
    size_t count;
};

static void add_receipt(void *context, const struct counter_key *key, const struct label *label,
                        struct state state)
{
    struct late_receipts *receipts = context;
    struct backlog backlog;
    if (label_traits(label)->role == ROLE_RECEIPT &&
        backlog_read(&receipts->arena, arena_copy(&receipts->arena, state.bytes), &backlog) &&
        backlog.deferred.size)
        *ARENA_PUSH(&receipts->arena, receipts->items, receipts->count) =
            (struct late_receipt){{*key, .label = *label}, .backlog = backlog};
}

static void note_result(struct settlement *settlement)
{
    ((struct late_receipt *)settlement->context)->has_failed |= settlement->failure != NULL;
}

static void start(struct decider *decider, struct arena *arena, struct late_receipt *receipt)
{
    struct text rest = receipt->backlog.deferred;
    for (const Settlement *request; (request = deferral_take(arena, &rest));) {
        struct settlement *settlement = arena_alloc(arena, sizeof *settlement);
        *settlement = (struct settlement){decider, arena, request, note_result, .context = receipt};
        settlement_start_late(settlement, &receipt->cell.key, receipt->backlog.base.bytes,
                              backlog_deferred_until_ms(&receipt->backlog));
    }
}

static bool has_more(void *context, struct arena *arena, struct backlog *backlog)
{
    (void)arena;
    const struct late_receipt *receipt = context;
    return backlog->deferred.size && !text_equal(backlog->deferred, receipt->backlog.deferred);
}

void late_settling_run(struct fallback *fallback, struct store_session *shared,
                       const struct directory *directory)
{
    struct decider decider = {directory, .session = shared};
    for (size_t shard = 0; shard < SHARD_COUNT;) {
        struct late_receipts receipts = {0};
        while (shard < SHARD_COUNT && receipts.count < RECEIPTS_AT_ONCE)
            counters_visit(fallback->fleet->local->counters, shard++, AREA_COUNTERS, add_receipt,
                           &receipts);
        for (size_t i = 0; i < receipts.count; i++)
            start(&decider, &receipts.arena, &receipts.items[i]);
        decider_flush(&decider);
        for (size_t i = 0; i < receipts.count; i++)
            if (!receipts.items[i].has_failed)
                fallback_change_backlog(fallback, &receipts.items[i].cell, has_more,
                                        &receipts.items[i]);
        arena_free(&receipts.arena);
    }
    decider_free(&decider);
}
