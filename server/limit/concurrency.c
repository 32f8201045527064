/* Requests in flight. Stored: for each slot, the steady time at which it lapses and its id, in the
 * order of those times. */
#include "limit/algorithm.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdlib.h>

#define SLOT_BYTES (EXPIRY_BYTES + SLOT_ID_BYTES)
/* Nobody knows when a request will end. */
#define WAIT_MS SECOND_MS

static size_t count_of(struct state state)
{
    return state.bytes.size / SLOT_BYTES;
}

static struct text slot_at(struct state state, size_t place)
{
    return (struct text){state.bytes.data + place * SLOT_BYTES, SLOT_BYTES};
}

static uint64_t lapse_at(struct state state, size_t place)
{
    return load_integer(state.bytes.data + place * SLOT_BYTES, EXPIRY_BYTES);
}

static uint64_t id_at(struct state state, size_t place)
{
    return load_integer(state.bytes.data + place * SLOT_BYTES + EXPIRY_BYTES, SLOT_ID_BYTES);
}

static size_t first_after(struct state state, uint64_t steady_ms)
{
    size_t low = 0;
    for (size_t high = count_of(state); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (lapse_at(state, middle) <= steady_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void open_slots(struct budget *budget)
{
    budget->first_live = first_after(budget->state, budget->now.steady_ms);
    budget->used = count_of(budget->state) - budget->first_live;
    budget->reset_ms = budget->used ? WAIT_MS : 0;
}

static uint64_t wait_ms(const struct budget *budget, uint64_t used)
{
    (void)budget, (void)used;
    return WAIT_MS;
}

/* One id has several where a cost counts several times. */
struct places {
    size_t first;
    size_t end;
};

static struct places find_held(const struct budget *budget)
{
    struct places held = {.end = count_of(budget->state)};
    while (held.end > budget->first_live && id_at(budget->state, held.end - 1) != budget->slot_id)
        held.end--;
    for (held.first = held.end; held.first > budget->first_live &&
                                id_at(budget->state, held.first - 1) == budget->slot_id;)
        held.first--;
    return held;
}

/* Frees some slots, and takes `count` until `lapse_ms`. */
static void replace(struct budget *budget, struct places freed, uint64_t count, uint64_t lapse_ms)
{
    struct state state = budget->state;
    size_t size = count_of(state), freed_count = freed.end - freed.first;
    if (!freed_count && !count)
        return;
    size_t new_place = count ? first_after(state, lapse_ms) : size;
    /* Dropping those that have lapsed rewrites all, so it waits until they are half. */
    bool is_whole = budget->first_live >= budget->used - freed_count;
    size_t first = is_whole ? budget->first_live : MIN(new_place, freed_count ? freed.first : size);
    char *start = arena_alloc(budget->arena, (size - first + count) * SLOT_BYTES), *out = start;
    for (size_t place = first; place <= size; place++) {
        for (uint64_t i = 0; place == new_place && i < count; i++)
            out = put_integer(put_integer(out, lapse_ms, EXPIRY_BYTES), budget->slot_id,
                              SLOT_ID_BYTES);
        if (place < size && (place < freed.first || place >= freed.end))
            out = text_put(out, slot_at(state, place));
    }
    *budget->edit = (struct edit){true,
                                  is_whole ? 0 : first * SLOT_BYTES,
                                  {start, (size_t)(out - start)},
                                  MAX(state.expires_ms, lapse_ms)};
    budget->used += count - freed_count;
    budget->reset_ms = budget->used ? WAIT_MS : 0;
}

static void take_slots(struct budget *budget, uint64_t count)
{
    replace(budget, budget->may_hold_slot ? find_held(budget) : (struct places){0}, count,
            budget->now.steady_ms + budget->rate->period_ms);
}

static void free_slots(struct budget *budget, uint64_t count, uint64_t age_ms)
{
    (void)count, (void)age_ms;
    replace(budget, find_held(budget), 0, 0);
}

void concurrency_renew(struct budget *budget)
{
    struct places held = find_held(budget);
    replace(budget, held, held.end - held.first, budget->now.steady_ms + budget->rate->period_ms);
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

struct ids {
    uint64_t *items; /* sorted */
    size_t count;
};

static bool is_among(struct ids ids, uint64_t id)
{
    return bsearch(&id, ids.items, ids.count, sizeof id, compare_ids);
}

/* Those that were taken, freed or renewed in between. */
static struct ids changed_ids(const struct budget *budget, struct state before, struct state after)
{
    struct ids ids = {
        arena_alloc(budget->arena, (count_of(before) + count_of(after) + 1) * sizeof(uint64_t)), 0};
    size_t old = first_after(before, budget->now.steady_ms),
           new = first_after(after, budget->now.steady_ms);
    while (old < count_of(before) || new < count_of(after)) {
        uint64_t old_ms = old < count_of(before) ? lapse_at(before, old) : UINT64_MAX;
        uint64_t new_ms = new < count_of(after) ? lapse_at(after, new) : UINT64_MAX;
        if (old_ms == new_ms && id_at(before, old) == id_at(after, new))
            old++, new ++;
        else /* a new slot follows the old ones of its time */
            ids.items[ids.count++] = old_ms <= new_ms ? id_at(before, old++) : id_at(after, new ++);
    }
    qsort(ids.items, ids.count, sizeof *ids.items, compare_ids);
    return ids;
}

/* Each id that has changed becomes as it is in `after`. */
static void merge_slots(struct budget *budget, struct state before, struct state after,
                        unsigned weight)
{
    struct ids changed = changed_ids(budget, before, after);
    struct state own = budget->state;
    char *start = arena_alloc(budget->arena, own.bytes.size + after.bytes.size * weight);
    char *out = start;
    uint64_t expires_ms = own.expires_ms;
    size_t kept = first_after(own, budget->now.steady_ms),
           new = first_after(after, budget->now.steady_ms);
    while (kept < count_of(own) || new < count_of(after)) {
        if (new == count_of(after) ||
            (kept < count_of(own) && lapse_at(own, kept) <= lapse_at(after, new))) {
            if (!is_among(changed, id_at(own, kept)))
                out = text_put(out, slot_at(own, kept));
            kept++;
            continue;
        }
        bool is_first = !new || !text_equal(slot_at(after, new), slot_at(after, new - 1));
        for (unsigned i = 0; is_first && i < weight && is_among(changed, id_at(after, new)); i++) {
            out = text_put(out, slot_at(after, new));
            expires_ms = MAX(expires_ms, lapse_at(after, new));
        }
        new ++;
    }
    budget->state = (struct state){{start, (size_t)(out - start)}, expires_ms};
    open_slots(budget);
    *budget->edit = (struct edit){true, 0, budget->state.bytes, expires_ms};
}

const struct algorithm concurrency = {
    "concurrency", false, open_slots, wait_ms, take_slots, free_slots, .merge = merge_slots,
};
