#include "policy/template.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/suggest.h"

#define VARIABLE(member, is_text)                                  \
    {                                                              \
#member, offsetof(struct template_values, member), is_text \
    }

static const struct variable {
    const char *name;
    size_t offset;
    bool is_text;
} variables[] = {
    VARIABLE(name, true),       VARIABLE(limit, false), VARIABLE(used, false),
    VARIABLE(remaining, false), VARIABLE(reset, false), VARIABLE(retry_after, false),
    VARIABLE(request_id, true),
};

struct template_part {
    struct text literal;
    const struct variable *variable; /* follows the literal; may be NULL */
};

static const char *take_variable(struct arena *arena, struct text *rest,
                                 const struct variable **found)
{
    if (!text_has(*rest, '}'))
        return "a ${ is not closed; write $${ for the signs themselves";
    struct suggestion suggestion = {.given = text_trim(text_take_until(rest, '}'))};
    for (*found = variables; *found < variables + COUNT_OF(variables); ++*found) {
        if (text_is(suggestion.given, (*found)->name))
            return NULL;
        suggestion_offer(&suggestion, text_of((*found)->name));
    }
    return arena_printf(arena, "unknown variable %s%s", quoted(arena, suggestion.given),
                        suggestion_hint(&suggestion, arena));
}

const char *template_parse(struct arena *arena, struct text text, escape_fn *escape,
                           struct template *template)
{
    *template = (struct template){.escape = escape};
    if (text.size > MAX_TEMPLATE_BYTES)
        return arena_printf(arena, "it is longer than %lu bytes", MAX_TEMPLATE_BYTES);
    for (struct text rest = arena_copy(arena, text); rest.size;) {
        const char *opening = strstr(rest.data, "${");
        struct template_part part = {
            .literal = {rest.data, opening ? (size_t)(opening - rest.data) : rest.size}};
        bool is_escaped = opening && part.literal.size && opening[-1] == '$';
        rest = text_skip(rest, part.literal.size + (is_escaped ? 1 : opening ? 2 : 0));
        const char *problem =
            opening && !is_escaped ? take_variable(arena, &rest, &part.variable) : NULL;
        if (problem)
            return problem;
        *ARENA_PUSH(arena, template->parts, template->count) = part;
    }
    return NULL;
}

struct text template_render(const struct template *template, struct arena *arena,
                            const struct template_values *values)
{
    struct buffer out = {.arena = arena};
    for (size_t i = 0; i < template->count; i++) {
        const struct variable *variable = template->parts[i].variable;
        buffer_add(&out, template->parts[i].literal);
        if (!variable)
            continue;
        const void *value = (const char *)values + variable->offset;
        if (variable->is_text)
            template->escape(&out, *(const struct text *)value);
        else
            buffer_add_number(&out, *(const uint64_t *)value);
    }
    return buffer_text(&out);
}
