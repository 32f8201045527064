/* Access logs in text.
 *
 *   192.0.2.1 - alice [10/Oct/2027:13:55:36 -0700] "GET /a HTTP/1.1" 200 2326 "referer" "agent"
 *   [2027-10-10T13:55:36.123Z] "GET /a HTTP/1.1" 200 - 0 2326 3 2 "192.0.2.1" "agent" "id" "host"
 * "-"
 */
#include "replay/access_log.h"

#include "base/timestamp.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

#define NOT_A_LOG_LINE "neither JSON nor a line of an access log in a form that replay knows"
#define CUT_SHORT "the line is cut short"
#define ENVOY_NUMBERS 5
#define ENVOY_QUOTED_FIELDS 5

static bool parse_time(struct arena *arena, struct text text, uint64_t *time_ms)
{
    struct tm parts = {0};
    const char *end = strptime(arena_copy(arena, text).data, "%d/%b/%Y:%H:%M:%S %z", &parts);
    if (!end || *end)
        return false;
    int64_t month = (parts.tm_year + 1900LL) * 12 + parts.tm_mon;
    int64_t day = days_before_month(month) + parts.tm_mday - 1;
    int64_t seconds =
        ((day * 24 + parts.tm_hour) * 60 + parts.tm_min) * 60 + parts.tm_sec - parts.tm_gmtoff;
    *time_ms = (uint64_t)seconds * SECOND_MS;
    return day < days_before_month(month + 1) && seconds >= 0 && *time_ms < LAST_TIME_MS;
}

/* nginx writes \xHH; Apache also \" and \\. Stops at a quote that is not escaped. */
static struct text take_escaped(struct arena *arena, struct text *rest)
{
    char *out = arena_alloc(arena, rest->size);
    size_t size = 0;
    size_t i = 0;
    for (; i < rest->size && rest->data[i] != '"'; i++) {
        const char *at = rest->data + i;
        size_t left = rest->size - i;
        if (*at == '\\' && left > 3 && at[1] == 'x' && isxdigit((unsigned char)at[2]) &&
            isxdigit((unsigned char)at[3])) {
            out[size++] = (char)strtol((char[]){at[2], at[3], 0}, NULL, 16);
            i += 3;
        } else {
            i += *at == '\\' && left > 1;
            out[size++] = rest->data[i];
        }
    }
    *rest = text_skip(*rest, i);
    return (struct text){out, size};
}

static bool take_quoted(struct arena *arena, struct text *rest, struct text *field)
{
    if (!text_take_prefix(rest, "\""))
        return false;
    *field = take_escaped(arena, rest);
    return text_take_prefix(rest, "\"") && (!rest->size || text_take_prefix(rest, " "));
}

/* The quoted request line, and the status after it. */
static bool take_request(struct arena *arena, struct text *rest, struct logged_request *logged)
{
    struct text request;
    uint64_t status;
    if (!take_quoted(arena, rest, &request) || !text_to_number(text_take_until(rest, ' '), &status))
        return false;
    logged->method = text_take_until(&request, ' ');
    logged->path = text_take_until(&request, ' ');
    logged->is_unauthorized = status == 401;
    return true;
}

static bool is_peer(struct text text)
{
    return address_parse(text, &(struct address){0}) || text_is(text, "unix:");
}

/* What precedes the time. Apache's vhost_combined starts with the server's name, Traefik has all of
 * X-Forwarded-For in place of the peer, and older ingress-nginx has it in brackets after that. */
static const char *read_who(struct arena *arena, struct text who, bool is_traefik,
                            struct logged_request *logged)
{
    const struct text all = who;
    struct text first = text_take_until(&who, ' ');
    struct text rest = who;
    if (is_traefik) {
        const char *end = memmem(all.data, all.size, " - ", 3);
        logged->forwarded_for = (struct text){all.data, end ? (size_t)(end - all.data) : all.size};
        logged->has_forwarded_for = true;
        who = text_trim(text_skip(all, logged->forwarded_for.size));
    } else if (is_peer(logged->peer = text_take_until(&rest, ' '))) {
        logged->host = first;
        who = rest;
    } else if (!is_peer(logged->peer = first)) {
        return "the client is not an IP address";
    }
    text_take_until(&who, ' '); /* what identd said */
    rest = who;
    if (text_take_prefix(&rest, "[") && memmem(rest.data, rest.size, "] - ", 4)) {
        logged->forwarded_for = text_take_until(&rest, ']');
        logged->has_forwarded_for = true;
        who = text_skip(rest, strlen(" - "));
    }
    /* A name may have spaces, but these are the fields of some other format. */
    bool is_several =
        text_has(who, ' ') && (text_has(who, '[') || text_has(who, '"') || who.data[0] == '-' ||
                               memmem(who.data, who.size, " -", 2));
    logged->user = text_is(who, "\"\"") ? TEXT("") : take_escaped(arena, &who);
    return is_several ? "there are more fields before the time than the combined format has" : NULL;
}

/* Its lines end in the quoted server and a duration. */
static bool is_traefiks(struct text line)
{
    const char *space = memrchr(line.data, ' ', line.size);
    struct text last = text_skip(line, space ? (size_t)(space + 1 - line.data) : line.size);
    return text_take_while(&last, DIGITS).size && text_is(last, "ms") && space > line.data &&
           (space[-1] == '"' || space[-1] == '-');
}

static const char *parse_combined(struct arena *arena, struct text line, struct trace_step *step)
{
    /* A user's name may hold anything but a bare quote, so go by where the request starts. */
    const char *time_end = memmem(line.data, line.size, "] \"", 3);
    const char *time_start =
        time_end ? memrchr(line.data, '[', (size_t)(time_end - line.data)) : NULL;
    if (!time_start)
        return NOT_A_LOG_LINE;
    if (!parse_time(arena, (struct text){time_start + 1, (size_t)(time_end - time_start - 1)},
                    &step->at_ms))
        return "the time is not like [10/Oct/2027:13:55:36 +0000]";

    struct logged_request logged = {0};
    const char *problem =
        read_who(arena, text_trim((struct text){line.data, (size_t)(time_start - line.data)}),
                 is_traefiks(line), &logged);
    struct text rest = text_skip(line, (size_t)(time_end - line.data) + 2), referer, agent;
    if (problem || !take_request(arena, &rest, &logged))
        return problem ? problem : CUT_SHORT;
    text_take_until(&rest, ' '); /* the size */
    /* nginx's own packages add it to the combined format. */
    if (!logged.has_forwarded_for)
        logged.has_forwarded_for = take_quoted(arena, &rest, &referer) &&
                                   take_quoted(arena, &rest, &agent) &&
                                   take_quoted(arena, &rest, &logged.forwarded_for);
    return access_log_make_step(arena, &logged, step);
}

/* Envoy escapes nothing, so a client's quotes can shift the fields. They then do not add up. */
static const char *parse_envoy(struct arena *arena, struct text line, struct trace_step *step)
{
    struct logged_request logged = {.has_forwarded_for = true};
    struct text fields[ENVOY_QUOTED_FIELDS];
    text_take_prefix(&line, "[");
    if (timestamp_parse(text_take_until(&line, ']'), &step->at_ms) ||
        !text_take_prefix(&line, " ") || !take_request(arena, &line, &logged))
        return NOT_A_LOG_LINE;
    for (size_t i = 0; i < ENVOY_NUMBERS; i++)
        text_take_until(&line, ' ');
    bool is_read = true;
    for (size_t i = 0; is_read && i < ENVOY_QUOTED_FIELDS; i++) {
        is_read = text_take_prefix(&line, i ? " \"" : "\"") && text_has(line, '"');
        fields[i] = text_take_until(&line, '"');
    }
    if (!is_read || line.size)
        return "it does not have the fields of Envoy's default format";
    logged.forwarded_for = fields[0];
    logged.host = fields[3];
    return access_log_make_step(arena, &logged, step);
}

const char *access_log_parse_text(struct arena *arena, struct text line, struct trace_step *step)
{
    if (!line.size)
        return NOT_A_LOG_LINE;
    return (line.data[0] == '[' && !is_traefiks(line) ? parse_envoy : parse_combined)(arena, line,
                                                                                      step);
}
