#include "fleet/counters/restoration.h"

#include "base/log.h"
#include "base/memory.h"
#include "decide/recording.h"
#include "fleet/counters/value.h"

#define NEW_FOR_MS (10 * MINUTE_MS)

struct restoration {
    struct state own;
    bool has_forked;
    struct entry *entry; /* the others of its group are for the archive */
};

/* A report finds a total only by its row. */
static void announce(struct batch *batch, struct entry *entry)
{
    struct cell cell = {entry->cell.key, .state = value_open(entry->known, 0),
                        .edit = {true, .tail = value_open(entry->made, 0).bytes}};
    struct transaction transaction = {&cell, .count = 1};
    recording_announce(&(struct posting){&transaction, &batch->arena, .now = batch->now}, &cell);
    double version = value_version(entry->made);
    for (size_t i = 0; i < transaction.event_count; i++) {
        struct buffer bytes = {.arena = &batch->arena};
        buffer_add_integer(&bytes, (uint64_t)version, EVENT_ORDER_BYTES);
        buffer_add(&bytes, transaction.events[i].bytes);
        struct state event = {buffer_text(&bytes), LAST_EXPIRY_MS};
        batch_add_swap(
            batch, &(struct cell){counter_key_beside(&cell.key), .label = {.class = COUNTER_EVENT}},
            (struct state){0}, value_make(&batch->arena, version, event, LAST_EXPIRY_MS), entry)
            ->restoration = entry->restoration;
    }
}

/* Its row may have been lost on the way to the archive, and its sender be away. */
static bool has_new_total(struct batch *batch, struct state value)
{
    struct totals totals = totals_read(&batch->arena, value_open(value, 0));
    return totals.count &&
           totals.items[totals.count - 1].opened_ms + NEW_FOR_MS > batch->now.wall_ms;
}

static void plan(struct batch *batch, const struct cell *cell, struct state own,
                 struct state present)
{
    /* Above that of every copy, or a call would write over it from one. */
    double version = MAX(MAX(value_version(present), value_version(own)) + 1, batch->least_version);
    struct joined joined =
        lineage_join(&batch->arena, cell->label.class, present, own, version, batch->now);
    if (joined.is_partial)
        log_warning("a balance or total that this replica remembers is too old to be joined with "
                    "Valkey's, or has ended on both sides. If Valkey has lost charges to it, they "
                    "stay uncounted");
    if (!joined.has_news && value_version(present) >= value_version(own))
        return;
    struct restoration *restoration = arena_alloc(&batch->arena, sizeof *restoration);
    *restoration = (struct restoration){{arena_copy(&batch->arena, own.bytes), own.expires_ms},
                                        joined.has_forked,
                                        batch_add_swap(batch, cell, present, joined.value, NULL)};
    restoration->entry->restoration = restoration;
    if (cell->label.class == COUNTER_TOTALS && (present.bytes.size || has_new_total(batch, own)))
        announce(batch, restoration->entry);
}

void restoration_add(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value)
{
    plan(batch, &(struct cell){*key, .label = *label}, value, (struct state){0});
}

void restoration_conclude(struct batch *next, const struct entry *entry)
{
    const struct restoration *restoration = entry->restoration;
    if (entry != restoration->entry)
        return;
    if (!entry->is_written)
        plan(next, &(struct cell){entry->cell.key, .label = entry->cell.label}, restoration->own,
             entry->known);
    else if (restoration->has_forked)
        log_warning("Valkey had lost charges to a balance or total, which others have charged "
                    "since. This replica has added them again");
}
