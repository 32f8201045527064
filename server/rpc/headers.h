/* A list of HTTP headers. */
#pragma once

#include "base/arena.h"

struct header {
    struct text name;
    struct text value;
};

struct headers {
    struct header *items;
    size_t count;
};

/* Borrows both. */
void headers_add(struct arena *arena, struct headers *headers, struct text name, struct text value);
/* The first value, trimmed, in any letter case. */
struct text headers_find(const struct headers *headers, struct text name);
