/* Bodies and header values with ${variables} in them. */
#pragma once

#include "base/escape.h"

struct template_values {
    struct text name;
    struct text request_id;
    uint64_t limit;
    uint64_t used;
    uint64_t remaining;
    uint64_t reset;
    uint64_t retry_after;
};

struct template
{
    struct template_part *parts;
    size_t count;
    escape_fn *escape;
};

/* Returns what is wrong, or NULL. */
const char *template_parse(struct arena *arena, struct text text, escape_fn *escape,
                           struct template *template);

struct text template_render(const struct template *template, struct arena *arena,
                            const struct template_values *values);
