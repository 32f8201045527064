/* Access logs: the default ones of nginx, Apache, Caddy, Traefik and Envoy, and our snippets'. A
 * line in any other form is wrong, and never guessed at. */
#pragma once

#include "replay/trace.h"

#include <jansson.h>

/* Returns what is wrong, or NULL. */
const char *access_log_parse_text(struct arena *arena, struct text line, struct trace_step *step);
/* False if it is no gateway's line. */
bool access_log_parse_json(struct arena *arena, json_t *json, struct trace_step *step,
                           const char **problem);

/* What those two find in a line. "-" is as good as empty. */
struct logged_request {
    struct text peer; /* empty if the format has none, or X-Forwarded-For in its place */
    struct text forwarded_for;
    bool has_forwarded_for;
    struct text user;
    struct text method;
    struct text host;
    struct text path;
    bool is_unauthorized; /* its status was 401 */
};

/* The user is the holder. A call without one is anonymous, and one that got a 401 had a bad key,
 * unless the user is a logged_caller, which says it all. */
const char *access_log_make_step(struct arena *arena, const struct logged_request *logged,
                                 struct trace_step *step);
