#include "gateway/logged_caller.h"

#include "base/memory.h"

#include <ctype.h>

#define NOBODY "-"
#define INVALID_KEY "invalid_key"
#define ANONYMOUS "anonymous"
#define PREFLIGHT "preflight"

static const struct parameter {
    const char *name;
    size_t offset; /* in a call */
} parameters[] = {
    {"key", offsetof(Call, key_id)}, {"org", offsetof(Call, org)},
    {"plan", offsetof(Call, plan)},  {"subscription", offsetof(Call, subscription)},
    {"host", offsetof(Call, host)},
};

static ProtobufCBinaryData *member_of(Call *call, const struct parameter *parameter)
{
    return (ProtobufCBinaryData *)(void *)((char *)call + parameter->offset);
}

/* No log format has to escape what this leaves. */
static void add_escaped(struct buffer *out, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (isalnum(byte) || (text_has(TEXT("._@:+/-"), (char)byte) && !text_is(text, NOBODY)))
            buffer_add_char(out, (char)byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}

struct text logged_caller_format(const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    if (decision->problem)
        return TEXT(NOBODY ";" INVALID_KEY);
    Call known = *decision->call;
    known.key_id = to_wire(caller->key_id);
    known.host = to_wire(decision->host);
    struct buffer out = {.arena = decision->arena};
    if (caller->kind == CALLER_AUTHENTICATED)
        add_escaped(&out, caller->holder);
    else
        buffer_add_string(&out, caller->kind == CALLER_INVALID_KEY ? NOBODY ";" INVALID_KEY
                                : decision->is_preflight           ? NOBODY ";" PREFLIGHT
                                                                   : NOBODY ";" ANONYMOUS);
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        struct text value = from_wire(*member_of(&known, &parameters[i]));
        /* A holder always has the first, which tells this form from a plain name. */
        if (!value.size && (i || caller->kind != CALLER_AUTHENTICATED))
            continue;
        buffer_add_char(&out, ';');
        buffer_add_string(&out, parameters[i].name);
        buffer_add_char(&out, '=');
        add_escaped(&out, value);
    }
    return buffer_text(&out);
}

bool logged_caller_parse(struct arena *arena, struct text user, Call *call, bool *is_preflight)
{
    if (!text_has(user, ';'))
        return false;
    Call parsed = *call;
    struct text holder = text_take_until(&user, ';');
    struct text rest = user;
    struct text kind = text_take_until(&rest, ';');
    if (!text_is(holder, NOBODY) && text_take_prefix(&kind, "key="))
        parsed.holder = to_wire(percent_decode(arena, holder));
    else if (text_is(kind, INVALID_KEY) || text_is(kind, ANONYMOUS) || text_is(kind, PREFLIGHT))
        user = rest;
    else
        return false;
    parsed.host.len = 0;
    while (user.size) {
        struct text value = text_take_until(&user, ';');
        struct text name = text_take_until(&value, '=');
        for (size_t i = 0; i < COUNT_OF(parameters); i++)
            if (text_is(name, parameters[i].name))
                *member_of(&parsed, &parameters[i]) = to_wire(percent_decode(arena, value));
    }
    parsed.invalid_key = !parsed.holder.len && text_is(kind, INVALID_KEY);
    *is_preflight = !parsed.holder.len && text_is(kind, PREFLIGHT);
    *call = parsed;
    return true;
}
