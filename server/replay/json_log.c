/* Access logs in JSON. */
#include "replay/access_log.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "wire/json.h"

/* The members of a flat line. */
static const struct format {
    const char *time, *peer, *forwarded_for, *user, *method, *host, *path, *status;
} formats[] = {
    /* Traefik's ClientHost is X-Forwarded-For, if it has believed one. */
    {"StartUTC", NULL, "ClientHost", "ClientUsername", "RequestMethod", "RequestHost",
     "RequestPath", "DownstreamStatus"},
    /* Envoy has no default for JSON. These are our snippets' names, and Istio's. */
    {"start_time", "downstream_remote_address", "x_forwarded_for", "user", "method", "authority",
     "path", "response_code"},
};

static struct text text_at(struct arena *arena, const json_t *object, const char *name)
{
    const json_t *value = name ? json_object_get(object, name) : NULL;
    return arena_copy(arena, (struct text){json_string_value(value), json_string_length(value)});
}

static bool is_401(const json_t *status)
{
    uint64_t number;
    return status && json_to_integer(status, &number) && number == 401;
}

static const char *read_flat(struct arena *arena, const json_t *json, const struct format *format,
                             struct trace_step *step)
{
    struct logged_request logged = {
        .peer = text_at(arena, json, format->peer),
        .forwarded_for = text_at(arena, json, format->forwarded_for),
        .has_forwarded_for = json_object_get(json, format->forwarded_for),
        .user = text_at(arena, json, format->user),
        .method = text_at(arena, json, format->method),
        .host = text_at(arena, json, format->host),
        .path = text_at(arena, json, format->path),
        .is_unauthorized = is_401(json_object_get(json, format->status)),
    };
    if (logged.peer.size && strchr("/@", logged.peer.data[0]))
        logged.peer = TEXT("unix:");
    const char *problem = timestamp_parse(text_at(arena, json, format->time), &step->at_ms);
    return problem ? arena_printf(arena, "%s: %s", format->time, problem)
                   : access_log_make_step(arena, &logged, step);
}

static const char *read_caddy(struct arena *arena, const json_t *json, struct trace_step *step)
{
    const json_t *request = json_object_get(json, "request");
    const json_t *hops = json_object_get(json_object_get(request, "headers"), "X-Forwarded-For");
    struct buffer forwarded_for = {.arena = arena};
    for (size_t i = 0; i < json_array_size(hops); i++) {
        buffer_add_string(&forwarded_for, json_string_value(json_array_get(hops, i)));
        buffer_add_char(&forwarded_for, ',');
    }
    struct logged_request logged = {
        .peer = text_at(arena, request, "remote_ip"),
        .forwarded_for = buffer_text(&forwarded_for),
        .has_forwarded_for = true,
        .user = text_at(arena, json, "user_id"),
        .method = text_at(arena, request, "method"),
        .host = text_at(arena, request, "host"),
        .path = text_at(arena, request, "uri"),
        .is_unauthorized = is_401(json_object_get(json, "status")),
    };
    if (!logged.peer.size || text_is(logged.peer, "@"))
        logged.peer = TEXT("unix:");
    /* Its time is that of the request's end. */
    double start_ms = 1000 * (json_number_value(json_object_get(json, "ts")) -
                              json_number_value(json_object_get(json, "duration")));
    if (!(start_ms > 0 && start_ms < (double)LAST_TIME_MS))
        return "ts: expected seconds since 1970, as Caddy writes by default";
    step->at_ms = (uint64_t)start_ms;
    return access_log_make_step(arena, &logged, step);
}

bool access_log_parse_json(struct arena *arena, json_t *json, struct trace_step *step,
                           const char **problem)
{
    *problem = NULL;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (json_object_get(json, formats[i].time)) {
            *problem = read_flat(arena, json, &formats[i], step);
            return true;
        }
    }
    struct text logger = text_at(arena, json, "logger");
    if (text_take_prefix(&logger, "http.log.access")) {
        *problem = read_caddy(arena, json, step);
        return true;
    }
    /* Caddy and Traefik write their other messages to the same place. */
    step->is_no_request = json_object_get(json, "level") &&
                          (json_object_get(json, "msg") || json_object_get(json, "message"));
    return step->is_no_request;
}
