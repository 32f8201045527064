#include "policy/rate_text.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "base/timestamp.h"

#define MEAN_MONTH_MS 2629746000ULL
#define EXPECTED "write it as N/period, such as 120/minute or 1000/5m, or as unlimited"

/* From the longest down. The first name is the usual one, and the second is short. */
static const struct unit {
    const char *names[5];
    uint64_t length_ms;
    enum calendar_unit calendar;
} units[] = {
    {{"year", "y", "years", "yr"}, 12 * MEAN_MONTH_MS, CALENDAR_YEAR},
    {{"month", "mo", "months", "mon"}, MEAN_MONTH_MS, CALENDAR_MONTH},
    {{"week", "w", "weeks", "wk"}, 7 * DAY_MS, CALENDAR_WEEK},
    {{"day", "d", "days"}, DAY_MS, CALENDAR_DAY},
    {{"hour", "h", "hours", "hr", "hrs"}, HOUR_MS, CALENDAR_NONE},
    {{"minute", "m", "minutes", "min", "mins"}, MINUTE_MS, CALENDAR_NONE},
    {{"second", "s", "seconds", "sec", "secs"}, SECOND_MS, CALENDAR_NONE},
    {{"millisecond", "ms", "milliseconds"}, 1, CALENDAR_NONE},
};

/* Also the no-break spaces that come with text pasted from a page. */
static void skip_spaces(struct text *rest)
{
    while (text_take_while(rest, " \t\r\n").size || text_take_prefix(rest, "\xC2\xA0") ||
           text_take_prefix(rest, "\xE2\x80\xAF"))
        continue;
}

static const char *take_amount(struct text *rest, uint64_t *amount)
{
    skip_spaces(rest);
    struct text digits = text_take_while(rest, DIGITS "_");
    skip_spaces(rest);
    if (!digits.size || digits.data[0] == '_')
        return "it must start with a whole number, 0 or more";
    if (text_take_while(rest, DIGITS ",.'").size)
        return "a comma, dot or space in a number is ambiguous; write a thousand as 1000 or 1_000, "
               "and a fraction with a longer period, such as 3/2s";
    *amount = 0;
    for (size_t i = 0; i < digits.size && *amount <= MAX_AMOUNT; i++)
        if (digits.data[i] != '_')
            *amount = *amount * 10 + (uint64_t)(digits.data[i] - '0');
    return *amount > MAX_AMOUNT ? "the number must be below 10^15" : NULL;
}

const char *amount_parse(struct text text, uint64_t *amount)
{
    const char *problem = take_amount(&text, amount);
    return problem || !text.size ? problem
                                 : "write a whole number in digits, such as 5000 or 5_000";
}

static const char *find_unit(struct arena *arena, struct text name, const struct unit **found)
{
    if (text_is(name, "M"))
        return "M could mean minute or month; write the word";
    struct suggestion suggestion = {.given = name};
    for (*found = units; *found < units + COUNT_OF(units); ++*found) {
        for (size_t i = 0; i < COUNT_OF(units->names) && (*found)->names[i]; i++)
            if (text_equal_folded(name, text_of((*found)->names[i])))
                return NULL;
        suggestion_offer(&suggestion, text_of((*found)->names[0]));
    }
    return arena_printf(
        arena,
        "the period is second, minute, hour, day, week, month, year or a length such "
        "as 30s, not %s%s",
        quoted(arena, name), suggestion_hint(&suggestion, arena));
}

static const char *parse_period(struct arena *arena, struct text text, struct rate *rate)
{
    skip_spaces(&text);
    uint64_t multiple = 1;
    if (text.size && text_has(TEXT(DIGITS), text.data[0]) && take_amount(&text, &multiple))
        return "write the period with a whole number, such as 90s";
    struct text name = text_take_while(&text, LETTERS);
    skip_spaces(&text);
    if (!name.size)
        return EXPECTED;
    const struct unit *unit;
    const char *problem = find_unit(arena, name, &unit);
    if (problem || text.size)
        return problem ? problem
                       : "nothing may follow the period; a second rate needs a limit of its own";
    if (unit->calendar >= CALENDAR_MONTH && multiple != 1)
        return "months and years differ in length; write one, or a number of days such as 90d";
    if (multiple == 0 || multiple > MAX_PERIOD_DAYS * DAY_MS / unit->length_ms)
        return arena_printf(arena, "the period must be from 1ms to %dd", MAX_PERIOD_DAYS);
    rate->period_ms = multiple * unit->length_ms;
    rate->calendar = multiple == 1 ? unit->calendar : CALENDAR_NONE;
    return NULL;
}

const char *length_parse(struct arena *arena, struct text text, uint64_t *length_ms)
{
    struct rate rate = {0};
    bool is_fine = !parse_period(arena, text, &rate);
    *length_ms = rate.period_ms;
    return is_fine ? NULL : "write a whole number and a unit, such as 90s, 10m or 1h";
}

const char *rate_parse(struct arena *arena, struct text text, struct rate *rate)
{
    struct text period = text_trim(text);
    *rate = (struct rate){.is_unlimited = text_take_prefix_folded(&period, "unlimited")};
    skip_spaces(&period);
    if (rate->is_unlimited && !period.size)
        return NULL;
    if (rate->is_unlimited &&
        (text_take_prefix(&period, "/") || text_take_prefix_folded(&period, "per")))
        return parse_period(arena, period, rate);
    if (text.size && text_has(TEXT(LETTERS), text.data[0]))
        return EXPECTED;
    const char *problem = take_amount(&text, &rate->count);
    rate->is_concurrent = text_equal_folded(text_trim(text), TEXT("concurrent"));
    if (problem || rate->is_concurrent)
        return problem;
    if (!text.size)
        return EXPECTED ", with N in plain digits (1000 or 1_000); for requests in flight, write "
                        "{concurrent: N} in a policy and 'N concurrent' in a command";
    static const char *const nouns[] = {"requests", "request", "reqs", "req", "calls", "r"};
    for (size_t i = 0; i < COUNT_OF(nouns) && !text_take_prefix_folded(&text, nouns[i]); i++)
        continue;
    skip_spaces(&text);
    if (!text_take_prefix(&text, "/") && !text_take_prefix_folded(&text, "per"))
        return EXPECTED ", with N in plain digits (1000 or 1_000, not 1,000 or 1k)";
    return parse_period(arena, text, rate);
}

static const char *period_format(struct arena *arena, const struct rate *rate)
{
    for (const struct unit *unit = units;; unit++) {
        uint64_t multiple = rate->period_ms / unit->length_ms;
        if (rate->period_ms == unit->length_ms && rate->calendar == unit->calendar)
            return unit->names[0];
        if (multiple > 1 && rate->period_ms % unit->length_ms == 0 &&
            unit->calendar < CALENDAR_MONTH)
            return arena_printf(arena, "%lu%s", multiple, unit->names[1]);
    }
}

struct text rate_format(struct arena *arena, const struct rate *rate)
{
    if (rate->is_unlimited)
        return rate->period_ms
                   ? text_of(arena_printf(arena, "unlimited/%s", period_format(arena, rate)))
                   : TEXT("unlimited");
    if (rate->is_concurrent)
        return text_of(arena_printf(arena, "%lu concurrent", rate->count));
    return rate->period_ms
               ? text_of(arena_printf(arena, "%lu/%s", rate->count, period_format(arena, rate)))
               : TEXT("");
}
