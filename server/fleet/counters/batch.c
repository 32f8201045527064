#include "fleet/counters/batch.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

#include <assert.h>
#include <stdlib.h>

#define BYTES_PER_WEIGHT 512
/* For a replica that still remembers it, and would put it back. */
#define REMOVED_TOTALS_KEPT_MS DAY_MS

static struct text name_of(const struct counter_key *key)
{
    return (struct text){(const char *)key, sizeof *key};
}

static struct entry *add_entry(struct batch *batch, const struct cell *cell, struct state known)
{
    struct entry *entry = arena_alloc(&batch->arena, sizeof *entry);
    *entry = (struct entry){name_of(&entry->cell.key),
                            {cell->key, .label = cell->label},
                            .known = known,
                            .kept_bytes = SIZE_MAX,
                            .version = value_version(known)};
    batch->by_key.arena = &batch->arena;
    map_put(&batch->by_key, entry);
    return entry;
}

static struct entry *find_entry(struct batch *batch, struct fleet *fleet, const struct cell *cell)
{
    struct entry *entry = map_find(&batch->by_key, name_of(&cell->key));
    return entry ? entry
                 : add_entry(
                       batch, cell,
                       counters_copy(fleet->cache, &cell->key, cell->label.class, &batch->arena));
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
    if (cell->algorithm && algorithm_takes(cell->algorithm, cell->rate) && !entry->cell.algorithm) {
        entry->rate = *cell->rate;
        entry->rate.zone = zone_near(&batch->arena, cell->rate->zone, batch->now.wall_ms);
        entry->cell.algorithm = cell->algorithm;
        entry->cell.rate = &entry->rate;
    }
    root_of(entry)->parent = root_of(first);
}

static void raise_version(const struct batch *batch, struct entry *entry)
{
    entry->version =
        entry->version < batch->least_version ? batch->least_version : entry->version + 1;
}

static void make_edit(struct batch *batch, struct entry *entry, const struct edit *edit)
{
    struct buffer *bytes = &entry->bytes;
    if (!entry->is_changed) {
        raise_version(batch, entry);
        bytes->arena = &batch->arena;
        buffer_add_bytes(bytes, entry->state.bytes.data, edit->kept);
    }
    assert(edit->kept <= entry->state.bytes.size);
    entry->kept_bytes = MIN(entry->kept_bytes, edit->kept);
    bytes->size = edit->kept;
    buffer_add(bytes, edit->tail);
    entry->state = (struct state){buffer_text(bytes), bytes->size ? edit->expires_ms : 0};
    entry->is_changed = true;
}

/* Its order is a version of the cell that it is about. */
static void add_event(struct batch *batch, struct entry *about, struct text bytes)
{
    struct cell cell = {counter_key_beside(&about->cell.key), .label = {.class = COUNTER_EVENT}};
    struct entry *entry = add_entry(batch, &cell, (struct state){0});
    entry->is_fresh = about->is_fresh;
    entry->is_held = about->is_held;
    join(batch, entry, &cell, about);
    raise_version(batch, about);
    struct buffer event = {.arena = &batch->arena};
    buffer_add_integer(&event, (uint64_t)about->version, EVENT_ORDER_BYTES);
    buffer_add(&event, bytes);
    make_edit(batch, entry,
              &(struct edit){.tail = buffer_text(&event), .expires_ms = LAST_EXPIRY_MS});
}

static void note_change(struct batch *batch, struct pending *call, struct entry *entry,
                        const struct edit *edit)
{
    struct cell_change *change = arena_alloc(&batch->arena, sizeof *change);
    *change = (struct cell_change){
        call->changes,
        entry,
        {arena_copy(&batch->arena, entry->state.bytes), entry->state.expires_ms},
        .after = {arena_copy(&batch->arena, edit->tail), edit->expires_ms}};
    *ARENA_PUSH(&batch->arena, batch->changes, batch->change_count) = call->changes = change;
}

static void undo_try(struct batch *batch, struct entry *entry, const struct undo *undo)
{
    struct edit edit = entry->cell.algorithm == &concurrency
                           ? slot_free(&batch->arena, entry->state, undo->slot_id, batch->now)
                           : (struct edit){true, 0, undo->state.bytes, undo->state.expires_ms};
    if (edit.is_made)
        make_edit(batch, entry, &edit);
}

static void run(struct batch *batch, struct pending *call, struct entry **entries)
{
    struct transaction *transaction = call->transaction;
    for (size_t i = 0; i < transaction->count; i++) {
        struct cell *cell = &transaction->cells[i];
        join(batch, entries[i], cell, entries[0]);
        if (call->undos && call->undos[i].is_due)
            undo_try(batch, entries[i], &call->undos[i]);
        cell->state = entries[i]->state;
    }
    transaction_apply(transaction, batch->now);
    call->changes = NULL;
    for (size_t i = 0; i < transaction->count; i++) {
        const struct cell *cell = &transaction->cells[i];
        if (!cell->edit.is_made)
            continue;
        if (!entries[i]->is_changed)
            entries[i]->first_editor = call;
        entries[i]->unanswered_charge += cell->charged;
        entries[i]->cell.label = cell->label;
        /* A payment changes many slots at once. */
        if (cell->algorithm == &recorded_totals ||
            (entries[i]->cell.algorithm == &concurrency && transaction->needs_certainty &&
             !transaction->may_defer && !cell->edit.kept))
            note_change(batch, call, entries[i], &cell->edit);
        make_edit(batch, entries[i], &cell->edit);
    }
    for (size_t i = 0; i < transaction->event_count; i++)
        add_event(batch, entries[transaction->events[i].about - transaction->cells],
                  transaction->events[i].bytes);

    call->batch = batch;
    call->place = batch->call_count;
    call->entries = entries;
    *ARENA_PUSH(&batch->arena, batch->calls, batch->call_count) = call;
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
        struct cell *cell = &call->transaction->cells[i];
        cell->is_cramped = label_traits(&cell->label)->has_owner &&
                           usage_is_cramped(&fleet->cache->usage, &cell->label) &&
                           usage_is_large_owner(&fleet->cache->usage, &cell->label);
        entries[i] = find_entry(batch, fleet, cell);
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

struct entry *batch_add_swap(struct batch *batch, const struct cell *cell, struct state known,
                             struct state made, struct entry *beside)
{
    bool is_known = made.bytes.data == known.bytes.data;
    known.bytes = arena_copy(&batch->arena, known.bytes);
    made.bytes = is_known ? known.bytes : arena_copy(&batch->arena, made.bytes);
    struct entry *entry = add_entry(batch, cell, known);
    join(batch, entry, cell, beside ? beside : entry);
    entry->made = made;
    entry->has_lost_pages = true;
    return entry;
}

void batch_add_known(struct batch *batch, const struct counter_key *key, const struct label *label,
                     struct state value)
{
    batch_add_swap(batch, &(struct cell){*key, .label = *label}, value, value, NULL);
}

static struct state make_value(struct batch *batch, const struct entry *entry)
{
    uint64_t now_ms = batch->now.steady_ms;
    uint64_t kept_until_ms = MAX(entry->known.expires_ms, entry->state.expires_ms);
    if (kept_until_ms <= now_ms)
        return (struct state){0};
    if (!entry->state.bytes.size && label_is_in_ledger(&entry->cell.label))
        kept_until_ms = now_ms + REMOVED_TOTALS_KEPT_MS;
    return value_make(&batch->arena, entry->version, entry->state, kept_until_ms);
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
        if (entry->is_changed)
            entry->made = make_value(batch, entry);
        group->has_edits |= entry->made.bytes.size > 0;
        group->has_unread |= !entry->is_fresh;
        group->has_unheld |= !entry->is_held;
        group->has_pages |= value_page_count(entry->known, entry->cell.label.class) > 0;
        group->lacks_pages |= entry->missing.end > 0;
    }
    for (size_t i = 0; i < batch->call_count; i++) {
        const struct pending *call = batch->calls[i];
        struct group *group = group_of(call);
        group->has_unread |= !call->was_tried;
        group->has_retries |= call->was_tried;
        group->may_have_turn |= call->may_have_turn;
    }
}

bool group_needs_no_commit(const struct group *group)
{
    return !group->has_edits && !group->has_unread && !group->may_have_turn && !group->lacks_pages;
}

bool group_is_done(const struct batch *batch, const struct group *group)
{
    return group->done_count == group->part_count && !group->is_blocked &&
           !(group->is_only_read && group->partitions & batch->doubted_partitions);
}

void batch_release(struct pending *call, bool do_charges_stand)
{
    const struct transaction *transaction = call->transaction;
    for (size_t i = 0; do_charges_stand && i < transaction->count; i++)
        call->entries[i]->unanswered_charge -= transaction->cells[i].charged;
    for (struct cell_change *change = call->changes; change; change = change->next)
        change->stands = do_charges_stand;
    call->batch->calls[call->place] = NULL;
    call->batch = NULL;
}

void batch_release_with_receipt(struct pending *call)
{
    struct batch *batch = call->batch;
    const struct transaction *transaction = call->transaction;
    for (size_t i = 1; i < transaction->count; i++)
        *ARENA_PUSH(&batch->arena, batch->tied_charges, batch->tied_charge_count) =
            (struct tied_charge){call->entries[i], call->entries[0], transaction->cells[i].charged};
    for (struct cell_change *change = call->changes; change; change = change->next)
        change->receipt = call->entries[0];
    batch_release(call, false);
}

void batch_abandon(struct pending *call)
{
    struct batch *batch = call->batch;
    const struct transaction *transaction = call->transaction;
    for (size_t i = 0; i < transaction->count; i++) {
        struct slot slot =
            slot_taken(&batch->arena, transaction, &transaction->cells[i], batch->now);
        if (slot.state.bytes.size)
            *ARENA_PUSH(&batch->arena, batch->lost_slots, batch->lost_slot_count) =
                (struct lost_slot){call->entries[i], slot};
    }
    batch_release(call, false);
}

/* Amounts and totals are given back through the backlogs instead. */
static void note_undos(struct pending *call)
{
    const struct transaction *transaction = call->transaction;
    for (size_t i = 0; i < transaction->count; i++) {
        const struct entry *entry = call->entries[i];
        if (!entry->is_written)
            continue;
        struct slot slot =
            slot_taken(&call->arena, transaction, &transaction->cells[i], call->batch->now);
        if (!slot.state.bytes.size &&
            (entry->first_editor != call || cell_role(&entry->cell) == ROLE_COUNTER))
            continue;
        if (!call->undos)
            call->undos = ARENA_NEW(&call->arena, struct undo, transaction->count);
        struct state before = value_open(entry->known, call->batch->now.steady_ms);
        call->undos[i] = slot.state.bytes.size
                             ? (struct undo){true, .slot_id = slot.id}
                             : (struct undo){true, .state = {arena_copy(&call->arena, before.bytes),
                                                             before.expires_ms}};
    }
}

void batch_carry_over(struct batch *next, struct pending *call)
{
    struct group *group = group_of(call);
    if (group->done_count)
        note_undos(call);
    call->was_tried = true;
    if (!group->is_only_read)
        call->may_have_turn =
            group->has_edits && (group->has_retries || group->is_blocked || group->held_count);
    bool is_read = !group->is_blocked && !(group->has_edits && group->done_count) &&
                   !(group->partitions & call->batch->doubted_partitions);
    for (struct entry *entry = group->entries; is_read && entry; entry = entry->next) {
        struct state known = {arena_copy(&next->arena, entry->known.bytes),
                              entry->known.expires_ms};
        struct entry *carried = add_entry(next, &entry->cell, known);
        carried->is_fresh = true;
        carried->is_held =
            group->is_only_read ? !group->has_unheld : group->held_count == group->part_count;
        carried->missing = entry->missing;
        carried->has_lost_pages = entry->has_lost_pages;
    }
    group->entries = NULL; /* once for all its calls */
    batch_release(call, false);
}

struct surplus {
    int64_t amount;
    struct instant then;
    /* One of these may stand in place of an amount. */
    const struct cell_change *change;
    const struct slot *slot;
};

static bool credit_surplus(void *context, struct arena *arena, struct backlog *backlog)
{
    const struct surplus *surplus = context;
    if (surplus->change)
        backlog_credit_change(arena, backlog, surplus->change->before, surplus->change->after,
                              surplus->then);
    else if (surplus->slot)
        backlog_credit_slot(arena, backlog, *surplus->slot, surplus->then);
    else
        backlog_credit(arena, backlog, surplus->amount, surplus->then);
    return true;
}

void batch_free(struct batch *batch, struct fallback *fallback)
{
    for (size_t i = 0; i < batch->tied_charge_count; i++) {
        const struct tied_charge *tied = &batch->tied_charges[i];
        if (tied->receipt->is_written)
            tied->entry->unanswered_charge -= tied->amount;
    }
    for (size_t i = 0; i < batch->entry_count; i++) {
        const struct entry *entry = batch->entries[i];
        if (entry->is_written && entry->unanswered_charge && entry->cell.algorithm)
            fallback_change_backlog(
                fallback, &entry->cell, credit_surplus,
                &(struct surplus){entry->unanswered_charge, .then = batch->now});
    }
    for (size_t i = 0; i < batch->change_count; i++) {
        const struct cell_change *change = batch->changes[i];
        bool stands = change->receipt ? change->receipt->is_written : change->stands;
        if (change->entry->is_written && !stands)
            fallback_change_backlog(fallback, &change->entry->cell, credit_surplus,
                                    &(struct surplus){.then = batch->now, .change = change});
    }
    for (size_t i = 0; i < batch->lost_slot_count; i++) {
        const struct lost_slot *lost = &batch->lost_slots[i];
        if (lost->entry->is_written)
            fallback_change_backlog(fallback, &lost->entry->cell, credit_surplus,
                                    &(struct surplus){.then = batch->now, .slot = &lost->slot});
    }
    arena_free(&batch->arena);
    free(batch);
}
