/* Advice for programs that call a limited API. */
#include <ration.h>

#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <time.h>

/* The largest integer of a structured field, which in milliseconds still fits. */
#define MAX_NUMBER 999999999999999ULL

static uint64_t read_number(const char *text)
{
    uint64_t number = strtoull(text, NULL, 10);
    return MIN(number, MAX_NUMBER);
}

/* Seconds, or an HTTP date. */
static uint64_t retry_after_ms(const char *value)
{
    value += strspn(value, " \t");
    if (isdigit((unsigned char)*value))
        return (read_number(value) + (strchr(value, '.') != NULL)) * 1000;
    struct tm parts = {0};
    locale_t english = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    bool is_date = english && strptime_l(value, "%a, %d %b %Y %H:%M:%S", &parts, english);
    if (english)
        freelocale(english);
    time_t seconds = is_date ? timegm(&parts) - time(NULL) : 0;
    return (uint64_t)MAX(seconds, 0) * 1000;
}

bool ration_should_retry(const struct ration_backoff *backoff, uint32_t tries, long status,
                         const char *retry_after, uint64_t *wait_ms)
{
    *wait_ms = 0;
    if ((status != 429 && status / 100 != 5) || tries >= backoff->max_tries)
        return false;
    uint64_t doubled_ms = (uint64_t)backoff->first_ms << MIN(MAX(tries, 1) - 1, 30);
    if (backoff->cap_ms)
        doubled_ms = MIN(doubled_ms, backoff->cap_ms);
    uint64_t told_ms = retry_after ? retry_after_ms(retry_after) : 0;
    uint64_t random;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random)
        random = 0;
    /* Added last, so that workers which were all told the same wait do not return in step. */
    *wait_ms = MAX(doubled_ms, told_ms) + random % ((uint64_t)backoff->jitter_ms + 1);
    return true;
}

static const char *skip_string(const char *at)
{
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at + (*at != '\0');
}

uint64_t ration_pause_ms(const char *ratelimit, uint64_t low)
{
    uint64_t pause_ms = 0;
    for (const char *at = ratelimit ? ratelimit : ""; *at; at += *at == ',') {
        uint64_t remaining = UINT64_MAX;
        uint64_t seconds = 0;
        while (*at && *at != ',') {
            if (*at != ';') {
                at = *at == '"' ? skip_string(at) : at + 1;
                continue;
            }
            at += 1 + strspn(at + 1, " ");
            if (!at[0] || at[1] != '=' || !isdigit((unsigned char)at[2]))
                continue;
            /* Draft 12 renamed r to a, and t to w. */
            if (*at == 'r' || *at == 'a')
                remaining = read_number(at + 2);
            else if (*at == 't' || *at == 'w')
                seconds = read_number(at + 2);
        }
        if (remaining <= MIN(low, MAX_NUMBER))
            pause_ms = MAX(pause_ms, (seconds * 1000 + remaining) / (remaining + 1));
    }
    return pause_ms;
}
