#include "policy/limit.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"

const char *const part_names[] = {
    "holder", "key", "org", "ip", "global", "route", "path.", "attributes.", "host", NULL,
};

bool limit_counts_by(const struct limit *limit, enum part_kind kind)
{
    for (size_t i = 0; i < limit->part_count; i++)
        if (limit->parts[i].kind == kind)
            return true;
    return false;
}

const char *limit_check_rate(const struct limit *limit, const struct rate *rate, bool has_burst)
{
    if (limit->algorithm == &concurrency)
        return (rate->is_concurrent || rate->is_unlimited) && !has_burst
                   ? NULL
                   : "it counts requests in flight, so it takes `concurrent: N` or unlimited, and "
                     "no rate or burst";
    if (limit->algorithm == &prepaid)
        return rate->is_unlimited && !has_burst
                   ? NULL
                   : "a balance has no rate; `ration grant` adds to it, and the override "
                     "`unlimited` exempts a caller";
    if (limit->is_recorded && rate->period_ms && rate->period_ms < HOUR_MS)
        return "a recorded limit's window must be an hour or more";
    if (rate->is_concurrent)
        return "it has a rate, so it takes one such as 120/minute, not `concurrent`";
    if (has_burst && limit->algorithm->is_window)
        return "only a token bucket has a burst, and this limit is a window";
    if (rate->calendar >= CALENDAR_MONTH && limit->algorithm != &fixed_window)
        return "only a fixed window can count by the month or year; give the limit `algorithm: "
               "fixed_window`, or write a length such as 30d";
    return NULL;
}

const char *limit_check_override(const struct limit *limit, const struct override *override,
                                 enum account_kind kind)
{
    bool is_own = limit->scope <= (kind == ACCOUNT_HOLDER ? SCOPE_HOLDER : SCOPE_ORG);
    if (is_own && override_has_rate(override))
        return limit_check_rate(limit, &override->rate, override->rate.capacity > 0);
    if (is_own)
        return override->rate.capacity ? "a burst needs a rate" : NULL;
    return kind == ACCOUNT_HOLDER
               ? "others share this limit's counters, so a holder can override "
                 "only limits per holder or key"
               : "others share this limit's counters, so only limits per holder, "
                 "key or org can be overridden";
}

const char *limit_check_quota(const struct limit *limit)
{
    if (limit->algorithm != &fixed_window)
        return "it needs a fixed window; give the limit `algorithm: fixed_window`";
    return limit->scope <= SCOPE_ORG ? NULL : "it needs holder, key or org in the limit's `per`";
}

static uint64_t scaled_burst(const struct rate *declared, const struct rate *rate)
{
    if (declared->is_unlimited || declared->count == 0)
        return declared->capacity;
    /* burst * (count / period) / (declared count / declared period), in steps that fit 128 bits */
    uint128_t divisor = (uint128_t)declared->count * rate->period_ms;
    uint128_t product = (uint128_t)declared->capacity * rate->count;
    uint128_t whole = MIN(product / divisor, MAX_AMOUNT) * declared->period_ms;
    uint128_t rest = (product % divisor * declared->period_ms + divisor - 1) / divisor;
    return (uint64_t)MIN(whole + rest, MAX_AMOUNT);
}

struct rate limit_overridden_rate(const struct limit *limit, const struct override *override)
{
    struct rate rate = override->rate;
    rate.zone = limit->rate.zone;
    if (rate.is_unlimited && !rate.period_ms && limit->is_recorded) {
        rate.period_ms = limit->rate.period_ms;
        rate.calendar = limit->rate.calendar;
    }
    if (rate.is_concurrent)
        rate.period_ms = limit->settle_within_ms;
    if (!rate.capacity && rate.count)
        rate.capacity = limit->declares_burst ? scaled_burst(&limit->rate, &rate) : rate.count;
    return rate;
}
