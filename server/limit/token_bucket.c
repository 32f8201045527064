/* A bucket is what it lacks: what has been spent, as a drain. That keeps every step exact. When its
 * capacity shrinks, what was spent above that is set aside in a second drain, at the old rate.
 *
 * Stored: the first drain, and the capacity or 0 if that is N. With a second drain, then: how much
 * earlier than the state the first one ends, the second, and the same for that. */
#include "limit/algorithm.h"

#include "base/memory.h"

#include <assert.h>

#define MAX_STORED_NUMBERS 9UL

static uint128_t divide_up(uint128_t dividend, uint64_t divisor)
{
    assert(divisor > 0);
    uint128_t padded = dividend + divisor - 1;
    return padded <= UINT64_MAX ? (uint64_t)padded / divisor : padded / divisor;
}

static uint64_t repay_ms(const struct drain *drain, uint128_t amount)
{
    uint128_t time_ms = amount ? divide_up(amount, drain->count) : 0;
    return (uint64_t)MIN(time_ms, MAX_EXACT_NUMBER);
}

static uint128_t as_amount(const struct drain *drain, uint64_t tokens)
{
    return (uint128_t)tokens * drain->period_ms;
}

static uint64_t as_tokens(const struct drain *drain)
{
    return drain->amount ? (uint64_t)divide_up(drain->amount, drain->period_ms) : 0;
}

/* An amount of `from`, in the units of `to`. */
static uint128_t converted(uint128_t amount, const struct drain *from, const struct drain *to)
{
    if (!amount || from->period_ms == to->period_ms)
        return amount;
    return amount / from->period_ms * to->period_ms +
           divide_up(amount % from->period_ms * to->period_ms, from->period_ms);
}

static void set_amount(struct drain *drain, uint128_t amount)
{
    drain->amount = MIN(amount, as_amount(drain, MAX_USED));
}

static void set_rate(struct drain *drain, uint64_t count, uint64_t period_ms)
{
    struct drain old = *drain;
    *drain = (struct drain){0, count, period_ms};
    set_amount(drain, converted(old.amount, &old, drain));
}

static void report(struct budget *budget)
{
    const struct bucket *bucket = &budget->bucket;
    budget->used = as_tokens(&bucket->spent);
    budget->set_aside = as_tokens(&bucket->aside);
    budget->reset_ms = repay_ms(&bucket->spent, bucket->spent.amount);
}

/* With what is left of it one millisecond before it ends, which is small. */
static char *put_drain(char *out, const struct drain *drain, uint64_t life_ms)
{
    out = put_varint(put_varint(out, drain->count), drain->period_ms);
    return put_varint(out, life_ms ? drain->amount - (uint128_t)(life_ms - 1) * drain->count : 0);
}

static bool take_drain(struct text *rest, struct drain *drain)
{
    return take_varint64(rest, &drain->count) && take_varint64(rest, &drain->period_ms) &&
           take_varint(rest, &drain->amount) && drain->count && drain->period_ms;
}

static void wind_back(struct drain *drain, uint64_t life_ms, uint64_t earlier_ms)
{
    if (life_ms > earlier_ms)
        set_amount(drain, drain->amount + (uint128_t)(life_ms - earlier_ms - 1) * drain->count);
    else
        drain->amount = 0;
}

static void save(struct budget *budget)
{
    const struct bucket *bucket = &budget->bucket;
    const struct rate *rate = budget->rate;
    report(budget);
    *budget->edit = (struct edit){.is_made = true};
    uint64_t most_ms = LAST_EXPIRY_MS - budget->now.steady_ms;
    uint64_t spent_ms = MIN(budget->reset_ms, most_ms);
    uint64_t aside_ms = MIN(repay_ms(&bucket->aside, bucket->aside.amount), most_ms);
    uint64_t life_ms = MAX(spent_ms, aside_ms);
    if (!life_ms)
        return;
    size_t most_bytes = (aside_ms ? MAX_STORED_NUMBERS : 4) * MAX_VARINT_BYTES;
    char *start = arena_alloc(budget->arena, most_bytes);
    char *end = put_drain(start, &bucket->spent, spent_ms);
    end = put_varint(end, rate->capacity == rate->count ? 0 : rate->capacity);
    if (aside_ms) {
        end = put_drain(put_varint(end, life_ms - spent_ms), &bucket->aside, aside_ms);
        end = put_varint(end, life_ms - aside_ms);
    }
    assert(end <= start + most_bytes);
    budget->edit->tail = (struct text){start, (size_t)(end - start)};
    budget->edit->expires_ms = budget->now.steady_ms + life_ms;
}

static bool load(struct budget *budget, uint64_t *capacity)
{
    struct bucket *bucket = &budget->bucket;
    struct text rest = budget->state.bytes;
    if (budget->state.expires_ms <= budget->now.steady_ms || !take_drain(&rest, &bucket->spent))
        return false;
    /* Formats 1 and 2 have no capacity. Under the same rate, it has most likely stayed. */
    if (!take_varint64(&rest, capacity) && bucket->spent.count == budget->rate->count &&
        bucket->spent.period_ms == budget->rate->period_ms)
        *capacity = budget->rate->capacity;
    *capacity = *capacity ? *capacity : bucket->spent.count;

    uint64_t life_ms = budget->state.expires_ms - budget->now.steady_ms;
    uint64_t spent_earlier_ms, aside_earlier_ms;
    if (take_varint64(&rest, &spent_earlier_ms) && take_drain(&rest, &bucket->aside) &&
        take_varint64(&rest, &aside_earlier_ms))
        wind_back(&bucket->aside, life_ms, aside_earlier_ms);
    else
        bucket->aside.amount = 0;
    wind_back(&bucket->spent, life_ms, spent_earlier_ms);
    return true;
}

/* What is over the old capacity is a debt, and stays. */
static void shrink(struct bucket *bucket, uint64_t old_capacity, uint64_t capacity)
{
    struct drain *spent = &bucket->spent, *aside = &bucket->aside;
    uint128_t within = MIN(spent->amount, as_amount(spent, old_capacity));
    uint128_t above = within - MIN(within, as_amount(spent, capacity));
    if (!above)
        return;
    if (!aside->amount ||
        (uint128_t)spent->count * aside->period_ms > (uint128_t)aside->count * spent->period_ms)
        set_rate(aside, spent->count, spent->period_ms);
    set_amount(aside, aside->amount + converted(above, spent, aside));
    spent->amount -= above;
}

/* Returns how much it took, in the units of what is spent. */
static uint128_t take_from_aside(struct bucket *bucket, uint64_t tokens)
{
    uint128_t taken = MIN(bucket->aside.amount, as_amount(&bucket->aside, tokens));
    bucket->aside.amount -= taken;
    return converted(taken, &bucket->aside, &bucket->spent);
}

static void bucket_open(struct budget *budget)
{
    const struct rate *rate = budget->rate;
    struct bucket *bucket = &budget->bucket;
    const struct drain full = {0, rate->count, rate->period_ms};
    budget->window_ms = repay_ms(&full, as_amount(&full, rate->capacity));
    uint64_t capacity;
    bucket->aside = full;
    if (!load(budget, &capacity)) {
        bucket->spent = full;
        budget->used = budget->set_aside = budget->reset_ms = 0;
        return;
    }
    if (capacity == rate->capacity && bucket->spent.count == rate->count &&
        bucket->spent.period_ms == rate->period_ms) {
        report(budget);
        return;
    }
    /* Even a refused call must switch the numbers, or the wait that it is told would be wrong. */
    if (rate->capacity < capacity)
        shrink(bucket, capacity, rate->capacity);
    else
        bucket->spent.amount += take_from_aside(bucket, rate->capacity - capacity);
    set_rate(&bucket->spent, rate->count, rate->period_ms);
    save(budget);
}

static uint64_t bucket_wait_ms(const struct budget *budget, uint64_t used)
{
    const struct drain *spent = &budget->bucket.spent;
    assert(used < budget->used);
    return repay_ms(spent, spent->amount - as_amount(spent, used));
}

static void bucket_charge(struct budget *budget, uint64_t cost)
{
    struct drain *spent = &budget->bucket.spent;
    set_amount(spent, spent->amount + as_amount(spent, cost));
    save(budget);
}

static void bucket_refund(struct budget *budget, uint64_t cost, uint64_t age_ms)
{
    struct drain *spent = &budget->bucket.spent;
    if (age_ms >= budget->window_ms || !(budget->used || budget->set_aside))
        return;
    spent->amount -= MIN(spent->amount, as_amount(spent, cost));
    take_from_aside(&budget->bucket, cost - MIN(cost, budget->used));
    save(budget);
}

static void last_rate(struct state state, struct rate *rate)
{
    struct drain drain;
    uint64_t capacity;
    if (take_drain(&state.bytes, &drain) && take_varint64(&state.bytes, &capacity))
        *rate = (struct rate){drain.count, drain.period_ms,
                              .capacity = capacity ? capacity : drain.count};
}

const struct algorithm token_bucket = {
    "token_bucket",         false, bucket_open, bucket_wait_ms, bucket_charge, bucket_refund,
    .last_rate = last_rate,
};
