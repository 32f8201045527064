#include "rpc/headers.h"

void headers_add(struct arena *arena, struct headers *headers, struct text name, struct text value)
{
    *ARENA_PUSH(arena, headers->items, headers->count) = (struct header){name, value};
}

struct text headers_find(const struct headers *headers, struct text name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (text_equal_folded(headers->items[i].name, name))
            return text_trim(headers->items[i].value);
    return (struct text){0};
}
