#include "cli/times.h"

#include "base/memory.h"
#include "policy/rate_text.h"

#include <time.h>

/* A local date and time, or the last time that the local clock showed HH:MM. */
static bool parse_local_time(const char *text, time_t now, uint64_t *time_ms)
{
    static const char *const forms[] = {"%H:%M", "%F %H:%M", "%FT%H:%M"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct tm parts;
        const char *end = strptime(text, forms[i], localtime_r(&now, &parts));
        if (!end || *end)
            continue;
        parts.tm_sec = 0;
        parts.tm_isdst = -1;
        struct tm today = parts;
        parts.tm_mday -= i == 0 && mktime(&today) > now + (time_t)(AROUND_MS / SECOND_MS);
        *time_ms = (uint64_t)mktime(&parts) * SECOND_MS;
        return true;
    }
    return false;
}

bool flag_time(const struct arguments *arguments, const char *flag, uint64_t *time_ms)
{
    const char *text = flag_value(arguments, flag, NULL);
    time_t now = time(NULL);
    struct rate ago;
    if (!text || parse_local_time(text, now, time_ms))
        return true;
    if (!rate_parse(arguments->arena, text_of(arena_printf(arguments->arena, "1/%s", text)),
                    &ago)) {
        *time_ms = (uint64_t)now * SECOND_MS - ago.period_ms;
        return true;
    }
    const char *problem = timestamp_parse(text_of(text), time_ms);
    if (problem)
        usage_error(
            arguments,
            "--%s takes a length such as 30m, a local time such as 14:03, or a full time: %s", flag,
            problem);
    else if (!strchr(text, ':') && strcmp(flag, "since") == 0)
        *time_ms -= DAY_MS; /* a bare date stands for its end */
    return !problem;
}

struct text local_time(struct arena *arena, uint64_t time_ms, bool with_seconds)
{
    struct tm parts;
    char text[64];
    strftime(text, sizeof text, with_seconds ? "%F %T %Z" : "%F %R %Z",
             localtime_r(&(time_t){(time_t)(time_ms / SECOND_MS)}, &parts));
    return arena_copy(arena, text_of(text));
}

bool time_has_passed(struct text timestamp)
{
    uint64_t time_ms;
    return timestamp.size && !timestamp_parse(timestamp, &time_ms) &&
           time_ms <= (uint64_t)time(NULL) * SECOND_MS;
}
