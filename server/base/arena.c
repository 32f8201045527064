#include "base/arena.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

struct arena_chunk {
    struct arena_chunk *next;
    size_t size;
    _Alignas(ARENA_ALIGNMENT) char bytes[];
};

#ifdef RATION_CHECK_MEMORY
/* Each allocation gets a chunk of its own, whose edges the sanitizer can see. */
#define CHUNK_BYTES 0
#else
#define CHUNK_BYTES 4000
#endif
#define MAX_SPARES 1024

/* Reused chunks keep malloc off the path of a call. */
static _Thread_local struct arena_chunk *spares;
static _Thread_local size_t spare_count;

static struct arena_chunk *add_chunk(struct arena *arena, size_t size)
{
    struct arena_chunk *chunk = spares;
    if (chunk && size == CHUNK_BYTES) {
        spares = chunk->next;
        spare_count--;
    } else {
        chunk = must(malloc(sizeof *chunk + size));
    }
    chunk->size = size;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    arena->held_bytes += size;
    return chunk;
}

void *arena_grow(struct arena *arena, size_t size)
{
    if (size * 2 + 1 > CHUNK_BYTES)
        return add_chunk(arena, size)->bytes;
    arena->next = add_chunk(arena, CHUNK_BYTES)->bytes;
    arena->room = CHUNK_BYTES;
    return arena_alloc(arena, size);
}

void *arena_extend(struct arena *arena, void *items, size_t count, size_t item_size)
{
    bool is_full = (count & (count - 1)) == 0;
    if (!is_full)
        return items;
    void *larger = arena_alloc(arena, MAX(count * 2, 1) * item_size);
    text_put(larger, (struct text){items, count * item_size});
    return larger;
}

struct text arena_copy(struct arena *arena, struct text text)
{
    char *copy = arena_alloc(arena, text.size + 1);
    *(char *)text_put(copy, text) = '\0';
    return (struct text){copy, text.size};
}

char *arena_vprintf(struct arena *arena, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *string = arena_alloc(arena, size);
    vsnprintf(string, size, format, arguments);
    return string;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *string = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return string;
}

void arena_free(struct arena *arena)
{
    struct arena_chunk *chunk = arena->chunks;
    *arena = (struct arena){0};
    while (chunk) {
        struct arena_chunk *next = chunk->next;
        if (chunk->size == CHUNK_BYTES && spare_count < MAX_SPARES) {
            chunk->next = spares;
            spares = chunk;
            spare_count++;
        } else {
            free(chunk);
        }
        chunk = next;
    }
}

void arena_drop_spares(void)
{
    while (spares) {
        struct arena_chunk *next = spares->next;
        free(spares);
        spares = next;
    }
    spare_count = 0;
}

struct text arena_lower(struct arena *arena, struct text text)
{
    char *out = arena_alloc(arena, text.size);
    for (size_t i = 0; i < text.size; i++)
        out[i] = (char)tolower((unsigned char)text.data[i]);
    return (struct text){out, text.size};
}
