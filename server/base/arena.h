/* Memory that is freed all at once. Zeroed, an arena is empty. One thread uses it at a time. */
#pragma once

#include "base/text.h"

#include <stdarg.h>

struct arena {
    char *next;
    size_t room;
    size_t held_bytes;
    struct arena_chunk *chunks;
};

#define ARENA_ALIGNMENT 16

void *arena_grow(struct arena *arena, size_t size);

/* Not zeroed, and never NULL. */
ALWAYS_INLINE void *arena_alloc(struct arena *arena, size_t size)
{
    size_t padded = (size + ARENA_ALIGNMENT - 1) & ~(size_t)(ARENA_ALIGNMENT - 1);
    if (padded >= arena->room)
        return arena_grow(arena, size);
    arena->next += padded;
    arena->room -= padded;
    return arena->next - padded;
}

/* `count` zeroed values. */
#define ARENA_NEW(arena, type, count) \
    ((type *)memset(arena_alloc(arena, sizeof(type) * (count)), 0, sizeof(type) * (count)))

/* Returns `items` with room for one more. The array must only ever have grown this way. */
void *arena_extend(struct arena *arena, void *items, size_t count, size_t item_size);

/* Adds an element, not zeroed, to the array `items` of `count`, and gives its address. */
#define ARENA_PUSH(arena, items, count)                                                   \
    ((items) = arena_extend(arena, (void *)(items), count, sizeof(__typeof__(*(items)))), \
     &(items)[(count)++])

/* With its ASCII letters in lower case. */
struct text arena_lower(struct arena *arena, struct text text);

/* These three end their result in a NUL that the size leaves out. */
struct text arena_copy(struct arena *arena, struct text text);
__attribute__((format(printf, 2, 3))) char *arena_printf(struct arena *arena, const char *format,
                                                         ...);
__attribute__((format(printf, 2, 0))) char *arena_vprintf(struct arena *arena, const char *format,
                                                          va_list arguments);

/* Leaves it empty. The arena itself may live in its own memory. */
void arena_free(struct arena *arena);

/* Frees the chunks that this thread keeps for reuse. Call it before a thread ends. */
void arena_drop_spares(void);
