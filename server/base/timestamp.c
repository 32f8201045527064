#include "base/timestamp.h"

#include "base/memory.h"

#include <time.h>

#define EXPECTED "write a date such as 2027-06-30, or a time such as 2027-06-30T12:00:00Z"

/* timegm() would do, but it takes a process-wide lock and monthly limits call this per decision. */
int64_t days_before_month(int64_t month)
{
    int64_t year = (month - 2) / 12; /* from March, so that a leap day comes last */
    int64_t day_of_year = (153 * ((month - 2) % 12) + 2) / 5;
    return year * 365 + year / 4 - year / 100 + year / 400 + day_of_year - 719468;
}

static bool take_field(struct text *rest, const char *before, size_t digits, uint64_t most,
                       int64_t *value)
{
    uint64_t number;
    if (!text_take_prefix(rest, before) || rest->size < digits ||
        !text_to_number((struct text){rest->data, digits}, &number) || number > most)
        return false;
    *rest = text_skip(*rest, digits);
    *value = (int64_t)number;
    return true;
}

static const char *take_time_of_day(struct text *rest, int64_t *time_ms)
{
    int64_t hour, minute, second = 0;
    if (text_take_while(rest, "Tt ").size != 1 || !take_field(rest, "", 2, 23, &hour) ||
        !take_field(rest, ":", 2, 59, &minute) ||
        (rest->size && rest->data[0] == ':' && !take_field(rest, ":", 2, 60, &second)))
        return EXPECTED;
    *time_ms = ((hour * 60 + minute) * 60 + second) * 1000;
    if (text_take_prefix(rest, ".")) {
        struct text fraction = text_take_while(rest, DIGITS);
        int64_t scale = 100;
        for (size_t i = 0; i < fraction.size && scale > 0; i++, scale /= 10)
            *time_ms += (fraction.data[i] - '0') * scale;
    }

    *rest = text_trim(*rest);
    if (rest->size == 0)
        return "a time needs its zone: add Z for UTC, or an offset such as +02:00";
    if (text_take_prefix_folded(rest, "z") || text_take_prefix_folded(rest, "utc"))
        return NULL;
    bool is_west = rest->data[0] == '-';
    if (!take_field(rest, is_west ? "-" : "+", 2, 23, &hour))
        return EXPECTED;
    minute = 0; /* Postgres leaves them out */
    if (rest->size && !take_field(rest, rest->data[0] == ':' ? ":" : "", 2, 59, &minute))
        return EXPECTED;
    *time_ms += (is_west ? 1 : -1) * (hour * 60 + minute) * (int64_t)MINUTE_MS;
    return NULL;
}

static const char *parse(struct text text, int64_t time_of_day_ms, uint64_t *time_ms)
{
    text = text_trim(text);
    int64_t year, month, day;
    if (!take_field(&text, "", 4, 9999, &year) || !take_field(&text, "-", 2, 99, &month) ||
        !take_field(&text, "-", 2, 99, &day))
        return EXPECTED;
    int64_t months = year * 12 + month - 1;
    if (year < 1 || month < 1 || month > 12 || day < 1 ||
        day > days_before_month(months + 1) - days_before_month(months))
        return "there is no such day; write it as year-month-day";

    const char *problem = text.size ? take_time_of_day(&text, &time_of_day_ms) : NULL;
    if (problem || text.size)
        return problem ? problem : EXPECTED;
    int64_t total_ms = (days_before_month(months) + day - 1) * (int64_t)DAY_MS + time_of_day_ms;
    *time_ms = MIN((uint64_t)MAX(total_ms, 1), LAST_TIME_MS - 1);
    return NULL;
}

const char *timestamp_parse(struct text text, uint64_t *time_ms)
{
    return parse(text, DAY_MS, time_ms);
}

const char *timestamp_parse_start(struct text text, uint64_t *time_ms)
{
    return parse(text, 0, time_ms);
}

struct text timestamp_format(struct arena *arena, uint64_t time_ms)
{
    time_t seconds = (time_t)(time_ms / SECOND_MS);
    struct tm parts;
    char whole[40];
    strftime(whole, sizeof whole, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    unsigned fraction = (unsigned)(time_ms % SECOND_MS);
    return text_of(fraction ? arena_printf(arena, "%s.%03uZ", whole, fraction)
                            : arena_printf(arena, "%sZ", whole));
}
