/* A companion's state is the old value, with its version. */
#include "fleet/counters/restoration.h"

#include "base/memory.h"
#include "fleet/counters/value.h"

struct restoration {
    struct state own;
    uint64_t born_ms;
    struct entry *cell;
    struct entry *companion;
};

/* The present value, with what `own` has beyond `base` added. */
static struct state add_difference(struct batch *batch, const struct cell *cell,
                                   struct state present, struct state base, struct state own)
{
    uint64_t now_ms = batch->now.steady_ms;
    struct backlog backlog = {cell->label.class == COUNTER_TOTALS ? &recorded_totals : &prepaid,
                              .replica_count = 1, .base = value_open(base, now_ms),
                              .view = value_open(own, now_ms)};
    int64_t owed = backlog_owed(&batch->arena, &backlog, batch->now);
    struct state state = value_open(present, now_ms);
    struct edit edit =
        owed ? backlog_pay(&batch->arena, &backlog, state, owed, batch->now) : (struct edit){0};
    if (!edit.is_made || !edit.tail.size)
        return (struct state){0};
    double version = MAX(value_version(present) + 1, (double)(batch->now.wall_ms * ORDERS_PER_MS));
    return value_make(&batch->arena, version, (struct state){edit.tail, edit.expires_ms},
                      LAST_EXPIRY_MS);
}

static void plan(struct batch *batch, const struct cell *cell, struct restoration old,
                 struct state present, struct state companion)
{
    struct state base = {value_open(companion, batch->now.steady_ms).bytes, LAST_EXPIRY_MS};
    if (value_version(base) >= value_version(old.own))
        return;
    struct state made = value_version(present) >= (double)(old.born_ms * ORDERS_PER_MS)
                            ? add_difference(batch, cell, present, base, old.own)
                        : value_version(present) < value_version(old.own) ? old.own
                                                                          : (struct state){0};
    struct restoration *restoration = arena_alloc(&batch->arena, sizeof *restoration);
    *restoration = (struct restoration){
        {arena_copy(&batch->arena, old.own.bytes), old.own.expires_ms}, .born_ms = old.born_ms};
    restoration->cell = batch_add_swap(batch, cell, present, made, NULL);

    uint64_t kept_until_ms = batch->now.steady_ms + RESTORATION_MS;
    double version = MAX(value_version(companion) + 1,
                         (double)(MAX(batch->now.wall_ms, old.born_ms) * ORDERS_PER_MS));
    struct cell beside = {counter_key_companion(&cell->key, COMPANION_RESTORED),
                          .label = {COUNTER_BALANCE, .limit = COMPANION_TAG}};
    restoration->companion =
        batch_add_swap(batch, &beside, companion,
                       value_make(&batch->arena, version,
                                  (struct state){old.own.bytes, kept_until_ms}, kept_until_ms),
                       restoration->cell);
    restoration->cell->restoration = restoration->companion->restoration = restoration;
}

void restoration_add(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value, uint64_t born_ms)
{
    plan(batch, &(struct cell){*key, .label = *label},
         (struct restoration){value, .born_ms = born_ms}, (struct state){0}, (struct state){0});
}

void restoration_retry(struct batch *next, const struct entry *entry)
{
    const struct restoration *restoration = entry->restoration;
    if (entry == restoration->cell && entry->group->done_count < entry->group->part_count)
        plan(next, &(struct cell){entry->cell.key, .label = entry->cell.label}, *restoration,
             entry->known, restoration->companion->known);
}
