#include "base/buffer.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

void buffer_grow(struct buffer *buffer, size_t extra)
{
    buffer->capacity = MAX(buffer->capacity * 2, buffer->size + extra + 48);
    if (!buffer->arena) {
        buffer->data = must(realloc(buffer->data, buffer->capacity));
        return;
    }
    char *larger = arena_alloc(buffer->arena, buffer->capacity);
    text_put(larger, buffer_text(buffer));
    buffer->data = larger;
}

void buffer_add_number(struct buffer *buffer, uint64_t number)
{
    size_t digits = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        digits++;
    char *out = buffer_room(buffer, digits);
    buffer->size += digits;
    for (; digits > 0; number /= 10)
        out[--digits] = (char)('0' + number % 10);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    struct arena scratch = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_add_string(buffer, arena_vprintf(&scratch, format, arguments));
    va_end(arguments);
    arena_free(&scratch);
}

char *buffer_string(struct buffer *buffer)
{
    *buffer_room(buffer, 0) = '\0';
    return buffer->data;
}

void buffer_drop_front(struct buffer *buffer, size_t count)
{
    buffer->size -= count;
    if (count && buffer->size)
        memmove(buffer->data, buffer->data + count, buffer->size);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
