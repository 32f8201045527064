#include "replay/access_log.h"

#include "gateway/logged_caller.h"

static struct text given(struct text field)
{
    return text_is(field, "-") ? TEXT("") : field;
}

const char *access_log_make_step(struct arena *arena, const struct logged_request *logged,
                                 struct trace_step *step)
{
    if (!text_is_http_token(given(logged->method)) || !given(logged->path).size)
        return "the request has no method and path";
    struct forwarded *request = step->request = ARENA_NEW(arena, struct forwarded, 1);
    request->source = given(logged->peer);
    request->is_source_gateway = !request->source.size;
    headers_add(arena, &request->headers, TEXT("X-Forwarded-For"), given(logged->forwarded_for));
    step->has_forwarded_for = logged->has_forwarded_for;

    Call *call = step->call = message_new(arena, &ration__v1__call__descriptor);
    call->method = to_wire(logged->method);
    call->host = to_wire(given(logged->host));
    call->path = to_wire(logged->path);
    step->names_caller = logged_caller_parse(arena, logged->user, call, &request->is_preflight);
    if (step->names_caller)
        return NULL;
    call->invalid_key = logged->is_unauthorized;
    if (!call->invalid_key)
        call->holder = to_wire(given(logged->user));
    return NULL;
}
