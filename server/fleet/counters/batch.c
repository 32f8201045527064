#include "fleet/counters/batch.h"

#include "base/memory.h"
#include "fleet/counters/value.h"

#include <stdlib.h>

#define BYTES_PER_WEIGHT 512

static struct text name_of(const struct counter_key *key)
{
    return (struct text){(const char *)key, sizeof *key};
}

static struct entry *add_entry(struct batch *batch, const struct cell *cell, struct state known)
{
    struct entry *entry = arena_alloc(&batch->arena, sizeof *entry);
    *entry = (struct entry){
        name_of(&entry->cell.key), {cell->key, .class = cell->class}, .known = known};
    batch->by_key.arena = &batch->arena;
    map_put(&batch->by_key, entry);
    return entry;
}

/* Nothing bounds the number of strangers, so a replica brings no more into Valkey than it can
 * remember itself. */
static struct entry *find_entry(struct batch *batch, struct fleet *fleet, struct cell *cell)
{
    struct entry *entry = map_find(&batch->by_key, name_of(&cell->key));
    if (entry)
        return entry;
    struct state known = counters_copy(fleet->cache, &cell->key, &batch->arena);
    if (cell->class == COUNTER_STRANGER && !known.bytes.size && cell->overflow_key &&
        !counters_can_add(fleet->cache, cell->class)) {
        cell_overflow(cell);
        return find_entry(batch, fleet, cell);
    }
    return add_entry(batch, cell, known);
}

static struct entry *root_of(struct entry *entry)
{
    while (entry->parent != entry)
        entry = entry->parent = entry->parent->parent;
    return entry;
}

/* The terms are copied because a commit may outlive its calls, and their policy. */
static void join(struct batch *batch, struct entry *entry, const struct cell *cell,
                 struct entry *first)
{
    if (!entry->parent) {
        entry->parent = entry;
        entry->state = value_open(entry->known, batch->now.steady_ms);
        *ARENA_PUSH(&batch->arena, batch->entries, batch->entry_count) = entry;
        batch->weight += 1 + entry->known.bytes.size / BYTES_PER_WEIGHT;
    }
    if (cell->algorithm && cell->rate->count && !entry->cell.algorithm) {
        entry->rate = *cell->rate;
        entry->rate.zone = zone_near(&batch->arena, cell->rate->zone, batch->now.wall_ms);
        entry->cell.algorithm = cell->algorithm;
        entry->cell.rate = &entry->rate;
    }
    root_of(entry)->parent = root_of(first);
}

static void make_edit(struct batch *batch, struct entry *entry, const struct edit *edit)
{
    struct buffer *bytes = &entry->bytes;
    if (!entry->is_changed) {
        bytes->arena = &batch->arena;
        buffer_add_bytes(bytes, entry->state.bytes.data, edit->kept);
    }
    bytes->size = edit->kept;
    buffer_add(bytes, edit->tail);
    entry->state = (struct state){buffer_text(bytes), bytes->size ? edit->expires_ms : 0};
    entry->is_changed = true;
}

static void run(struct batch *batch, struct pending *call, struct entry **entries)
{
    struct transaction *transaction = call->transaction;
    for (size_t i = 0; i < transaction->count; i++) {
        struct cell *cell = &transaction->cells[i];
        join(batch, entries[i], cell, entries[0]);
        bool is_disowned = call->disowns_answer && cell->class == COUNTER_ANSWER;
        cell->state = is_disowned ? (struct state){0} : entries[i]->state;
        cell->edit = (struct edit){.is_made = is_disowned};
        cell->is_cramped = false;
    }
    transaction->apply(transaction, batch->now);
    for (size_t i = 0; i < transaction->count; i++)
        if (transaction->cells[i].edit.is_made)
            make_edit(batch, entries[i], &transaction->cells[i].edit);
    call->entry = entries[0];
}

/* A group whose values were just read would be stale again at once if a call joined it with other
 * counters, and under steady load it would never get through. */
void batch_admit(struct batch *batch, struct fleet *fleet, struct pending *call)
{
    size_t count = call->transaction->count;
    struct entry **entries =
        (struct entry **)arena_alloc(&batch->arena, count * sizeof(struct entry *));
    bool must_wait = false;
    for (size_t i = 0; i < count; i++) {
        entries[i] = find_entry(batch, fleet, &call->transaction->cells[i]);
        must_wait |= entries[i]->is_deferred || entries[i]->is_fresh != entries[0]->is_fresh ||
                     entries[i]->is_held != entries[0]->is_held;
    }
    if (!must_wait) {
        run(batch, call, entries);
        return;
    }
    for (size_t i = 0; i < count; i++)
        entries[i]->is_deferred = true;
    batch->weight++;
}

void batch_make_groups(struct batch *batch)
{
    for (size_t i = 0; i < batch->entry_count; i++) {
        struct entry *entry = batch->entries[i];
        struct entry *root = root_of(entry);
        if (!root->group) {
            root->group = ARENA_NEW(&batch->arena, struct group, 1);
            root->group->next = batch->groups;
            batch->groups = root->group;
        }
        struct group *group = entry->group = root->group;
        entry->next = group->entries;
        group->entries = entry;
        if (entry->is_changed &&
            MAX(entry->known.expires_ms, entry->state.expires_ms) > batch->now.steady_ms)
            entry->made = value_make(&batch->arena, entry->known, entry->state);
        group->has_edits |= entry->made.bytes.size > 0;
        group->has_unread |= !entry->is_fresh;
        group->has_unheld |= !entry->is_held;
    }
}

void batch_count_in(const struct pending *call)
{
    struct group *group = call->entry->group;
    group->has_unread |= !call->was_tried;
    group->has_retries |= call->was_tried;
    group->may_have_turn |= call->may_have_turn;
}

bool group_needs_no_commit(const struct group *group)
{
    return !group->has_edits && !group->has_unread && !group->may_have_turn;
}

bool group_is_done(const struct group *group)
{
    return group->done_count == group->part_count && !group->is_blocked;
}

void batch_carry_over(struct batch *next, struct pending *call)
{
    struct group *group = call->entry->group;
    call->was_tried = true;
    call->may_have_turn =
        group->has_edits && (group->has_retries || group->is_blocked || group->held_count);
    bool is_read = !group->is_blocked && !(group->has_edits && group->done_count);
    for (struct entry *entry = group->entries; is_read && entry; entry = entry->next) {
        struct state known = {arena_copy(&next->arena, entry->known.bytes),
                              entry->known.expires_ms};
        struct entry *carried = add_entry(next, &entry->cell, known);
        carried->is_fresh = true;
        carried->is_held = group->held_count == group->part_count;
    }
    group->entries = NULL; /* once for all its calls */
}

void batch_note_half_done(struct batch *batch, struct pending *call)
{
    const struct transaction *transaction = call->transaction;
    for (size_t i = 0; i < transaction->count; i++) {
        const struct cell *cell = &transaction->cells[i];
        const struct entry *entry = must(map_find(&batch->by_key, name_of(&cell->key)));
        call->disowns_answer |=
            cell->class == COUNTER_ANSWER && cell->edit.is_made && entry->is_written;
    }
}

struct surplus {
    const struct entry *entry;
    struct instant then;
};

static bool credit_surplus(void *context, struct arena *arena, struct backlog *backlog)
{
    const struct surplus *surplus = context;
    struct backlog written = {backlog->algorithm, backlog->rate, 1,
                              value_open(surplus->entry->known, surplus->then.steady_ms),
                              surplus->entry->state};
    backlog_credit(arena, backlog, backlog_owed(arena, &written, surplus->then), surplus->then);
    return true;
}

void batch_free(struct batch *batch, struct fallback *fallback)
{
    for (size_t i = 0; i < batch->entry_count; i++) {
        const struct entry *entry = batch->entries[i];
        if (entry->is_written && !entry->group->is_accepted && entry->cell.algorithm)
            fallback_change_backlog(fallback, &entry->cell, credit_surplus,
                                    &(struct surplus){entry, batch->now});
    }
    arena_free(&batch->arena);
    free(batch);
}
