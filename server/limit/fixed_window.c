/* Stored: the window's end in wall time, and its count; then its length, if an anchor has had a say
 * in it. */
#include "limit/algorithm.h"

#include "base/memory.h"
#include "base/timestamp.h"

/* The state outlives its window a little, in case the wall clock loses time on the steady one. */
static uint64_t grace_ms(const struct rate *rate)
{
    return rate->period_ms / 16;
}

static void save(struct budget *budget)
{
    *budget->edit = (struct edit){.is_made = true};
    if (budget->used == 0)
        return;
    char *start = arena_alloc(budget->arena, 3UL * MAX_VARINT_BYTES);
    char *end = put_varint(put_varint(start, budget->window.end_ms), budget->used);
    /* In days where it can be, so that the state fits a table's slot. */
    uint64_t length_ms = budget->window.end_ms - budget->window.start_ms;
    if (budget->is_anchored)
        end = put_varint(end, length_ms % DAY_MS ? length_ms << 1 | 1 : length_ms / DAY_MS << 1);
    budget->edit->tail = (struct text){start, (size_t)(end - start)};
    budget->edit->expires_ms = budget->now.steady_ms + budget->reset_ms + grace_ms(budget->rate);
}

/* When a count that was stored to end at `stored_end_ms`, which is still ahead, ends now. */
static uint64_t carried_end_ms(const struct budget *budget, uint64_t stored_end_ms)
{
    const struct rate *rate = budget->rate;
    uint64_t end_ms = budget->window.end_ms;
    uint64_t apart_ms = MAX(end_ms, stored_end_ms) - MIN(end_ms, stored_end_ms);
    if (apart_ms < rate->period_ms / 2)
        return end_ms; /* the same window, if perhaps in a new time zone */
    if (stored_end_ms < end_ms)
        return stored_end_ms;

    /* The clock stepped back. Serve the time that was really left, up to the next boundary: that
     * neither refills the budget nor locks the caller out until the clock catches up. */
    uint64_t left_ms = budget->state.expires_ms - budget->now.steady_ms;
    left_ms -= MIN(left_ms, 2 * grace_ms(rate));
    uint64_t boundary_ms = calendar_window(rate, budget->now.wall_ms + left_ms).end_ms;
    return MIN(stored_end_ms, boundary_ms);
}

/* `length` is as it is stored, or 0. False if a new window takes over. */
static bool follow_anchor(struct budget *budget, uint64_t end_ms, uint64_t length)
{
    struct rate unanchored = *budget->rate;
    unanchored.anchor_ms = 0;
    uint64_t start_ms = length ? end_ms - MIN(end_ms, (length >> 1) * (length & 1 ? 1 : DAY_MS))
                               : calendar_window(&unanchored, end_ms - 1).start_ms;
    if (!budget->keeps_window && calendar_restarts(budget->rate, start_ms, budget->now.wall_ms))
        return false;
    budget->is_anchored = true;
    if (start_ms > budget->now.wall_ms)
        budget->window.end_ms = carried_end_ms(budget, end_ms);
    else
        budget->window =
            (struct span){start_ms, budget->keeps_window ? end_ms : budget->window.end_ms};
    budget->window_ms = budget->window.end_ms - budget->window.start_ms;
    return true;
}

static void fixed_open(struct budget *budget)
{
    budget->window = calendar_window(budget->rate, budget->now.wall_ms);
    budget->window_ms = budget->window.end_ms - budget->window.start_ms;
    budget->is_anchored = budget->rate->anchor_ms;

    struct text rest = budget->state.bytes;
    uint64_t end_ms, used, length = 0;
    bool is_running = budget->state.expires_ms > budget->now.steady_ms &&
                      take_varint64(&rest, &end_ms) && take_varint64(&rest, &used) &&
                      end_ms > budget->now.wall_ms && end_ms <= LAST_EXPIRY_MS;
    bool was_running = is_running;
    if (is_running && ((rest.size && take_varint64(&rest, &length)) || budget->is_anchored))
        is_running = follow_anchor(budget, end_ms, length);
    else if (is_running)
        budget->window.end_ms = carried_end_ms(budget, end_ms);
    budget->used = is_running ? MIN(used, MAX_USED) : 0;
    budget->reset_ms = budget->window.end_ms - budget->now.wall_ms;

    bool expires_early = budget->state.expires_ms < budget->now.steady_ms + budget->reset_ms;
    if (was_running && (!is_running || budget->window.end_ms != end_ms || expires_early))
        save(budget);
}

static uint64_t fixed_wait_ms(const struct budget *budget, uint64_t used)
{
    (void)used;
    return budget->reset_ms;
}

static void fixed_charge(struct budget *budget, uint64_t cost)
{
    budget->used = MIN(budget->used + cost, MAX_USED);
    save(budget);
}

static void fixed_refund(struct budget *budget, uint64_t cost, uint64_t age_ms)
{
    if (age_ms > budget->now.wall_ms - budget->window.start_ms)
        return;
    budget->unrefunded = cost - MIN(budget->used, cost);
    if (budget->used == 0)
        return;
    budget->used -= MIN(budget->used, cost);
    save(budget);
}

const struct algorithm fixed_window = {
    "fixed_window", true, fixed_open, fixed_wait_ms, fixed_charge, .refund = fixed_refund,
};
