/* A log of charges in time order. Each entry holds its time and the running total up to it, so
 * what is used, and how long to wait, are binary searches, and a charge only touches the end.
 * Expired entries stay until they are a quarter of the log. */
#include "limit/algorithm.h"

#include "base/memory.h"

#include <assert.h>

#define TIME_BYTES 6
#define TOTAL_BYTES 7
#define ENTRY_BYTES (TIME_BYTES + TOTAL_BYTES)

/* Above this rate, or in a debt of very many charges, charges share SLOTS entries a period. */
#define MAX_EXACT_COUNT 1000
#define MAX_EXACT_ENTRIES 2000
#define SLOTS 500

static size_t entry_count(const struct budget *budget)
{
    return budget->state.bytes.size / ENTRY_BYTES;
}

static uint64_t time_at(const struct budget *budget, size_t index)
{
    return load_integer(budget->state.bytes.data + index * ENTRY_BYTES, TIME_BYTES);
}

static uint64_t total_at(const struct budget *budget, size_t index)
{
    return load_integer(budget->state.bytes.data + index * ENTRY_BYTES + TIME_BYTES, TOTAL_BYTES);
}

static uint64_t total_before(const struct budget *budget, size_t index)
{
    return index ? total_at(budget, index - 1) : 0;
}

static char *put_entry(char *out, uint64_t time_ms, uint64_t total)
{
    return put_integer(put_integer(out, time_ms, TIME_BYTES), total, TOTAL_BYTES);
}

/* The first entry from `low` on whose `field` is at least `least`, else the number of entries. It
 * is usually near `low`, so the steps start small. */
static size_t search(const struct budget *budget, uint64_t (*field)(const struct budget *, size_t),
                     size_t low, uint64_t least)
{
    size_t high = entry_count(budget);
    for (size_t step = 1; low < high; step *= 4) {
        size_t middle = low + MIN(step - 1, (high - low) / 2);
        if (field(budget, middle) >= least)
            high = middle;
        else
            low = middle + 1;
        step = MIN(step, high);
    }
    return low;
}

static uint64_t counts_for_ms(const struct budget *budget, uint64_t time_ms)
{
    return time_ms + budget->rate->period_ms - budget->now.steady_ms;
}

static void sliding_open(struct budget *budget)
{
    size_t count = entry_count(budget);
    uint64_t now_ms = budget->now.steady_ms;
    uint64_t period_ms = budget->rate->period_ms;
    budget->window_ms = period_ms;
    budget->first_live =
        now_ms < period_ms ? 0 : search(budget, time_at, 0, now_ms - period_ms + 1);
    budget->used = total_before(budget, count) - total_before(budget, budget->first_live);
    budget->reset_ms = budget->used ? counts_for_ms(budget, time_at(budget, count - 1)) : 0;
}

static uint64_t sliding_wait_ms(const struct budget *budget, uint64_t used)
{
    assert(used < budget->used);
    size_t last = entry_count(budget) - 1;
    size_t index = search(budget, total_at, budget->first_live, total_at(budget, last) - used);
    return counts_for_ms(budget, time_at(budget, MIN(index, last)));
}

/* The charges of one slot share an entry, which has the time of the latest. */
static uint64_t slot_end_ms(const struct budget *budget, uint64_t time_ms)
{
    if (budget->rate->count <= MAX_EXACT_COUNT &&
        entry_count(budget) - budget->first_live < MAX_EXACT_ENTRIES)
        return time_ms;
    uint64_t slot_ms = MAX(budget->rate->period_ms / SLOTS, 1);
    return (time_ms + slot_ms - 1) / slot_ms * slot_ms;
}

static void save(struct budget *budget, size_t kept, const char *tail, const char *tail_end,
                 uint64_t last_time_ms)
{
    budget->reset_ms = budget->used ? counts_for_ms(budget, last_time_ms) : 0;
    *budget->edit = (struct edit){
        .is_made = true,
        .kept = kept * ENTRY_BYTES,
        .tail = {tail, (size_t)(tail_end - tail)},
        .expires_ms = budget->now.steady_ms + budget->reset_ms,
    };
}

static void sliding_charge(struct budget *budget, uint64_t cost)
{
    size_t count = entry_count(budget);
    size_t first = budget->first_live;
    uint64_t time_ms = budget->now.steady_ms;
    bool is_due_to_shrink = first * 4 >= count;
    size_t end = count; /* of the old entries that stay */
    if (first < count && (slot_end_ms(budget, time_at(budget, count - 1)) >= time_ms ||
                          (budget->is_cramped && !is_due_to_shrink))) {
        end--;
        time_ms = MAX(time_ms, time_at(budget, end));
    }
    budget->used = MIN(budget->used + cost, MAX_USED);

    uint64_t expired = total_before(budget, first);
    bool drops_expired = is_due_to_shrink || expired + budget->used > MAX_USED;
    size_t moved = drops_expired ? end - first : 0;
    char *tail = arena_alloc(budget->arena, (moved + 1) * ENTRY_BYTES);
    char *out = tail;
    for (size_t i = first; i < first + moved; i++)
        out = put_entry(out, time_at(budget, i), total_at(budget, i) - expired);
    out = put_entry(out, time_ms, budget->used + (drops_expired ? 0 : expired));
    assert(out == tail + (moved + 1) * ENTRY_BYTES);
    save(budget, drops_expired ? 0 : end, tail, out, time_ms);
}

/* Takes the cost from the charge made then, next from older ones, and last from newer ones. */
static void sliding_refund(struct budget *budget, uint64_t cost, uint64_t age_ms)
{
    if (age_ms >= budget->rate->period_ms || budget->used == 0)
        return;
    cost = MIN(cost, budget->used);
    budget->used -= cost;

    /* In terms of running totals, the refund cuts out the range from `cut` to `cut + cost`. */
    uint64_t charged_ms = budget->now.steady_ms - MIN(age_ms, budget->now.steady_ms);
    size_t newer = search(budget, time_at, budget->first_live, slot_end_ms(budget, charged_ms) + 1);
    uint64_t expired = total_before(budget, budget->first_live);
    uint64_t cut = MAX(total_before(budget, newer), expired + cost) - cost;

    size_t count = entry_count(budget);
    size_t kept = search(budget, total_at, budget->first_live, cut + 1);
    char *tail = arena_alloc(budget->arena, (count - kept) * ENTRY_BYTES);
    char *out = tail;
    uint64_t last_total = total_before(budget, kept);
    uint64_t last_time_ms = kept ? time_at(budget, kept - 1) : 0;
    for (size_t i = kept; i < count; i++) {
        uint64_t total = MAX(total_at(budget, i), cut + cost) - cost;
        if (total > last_total) {
            last_total = total;
            last_time_ms = time_at(budget, i);
            out = put_entry(out, last_time_ms, total);
        }
    }
    assert(out <= tail + (count - kept) * ENTRY_BYTES);
    save(budget, budget->used ? kept : 0, tail, out, last_time_ms);
}

const struct algorithm sliding_window = {
    "sliding_window", true, sliding_open, sliding_wait_ms, sliding_charge, .refund = sliding_refund,
};
