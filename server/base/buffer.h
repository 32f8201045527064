/* Bytes that grow at the end. Zeroed, a buffer is empty and on the heap; with `arena` set, it lives
 * there and needs no freeing. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"

#include <assert.h>

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    struct arena *arena;
};

void buffer_grow(struct buffer *buffer, size_t extra);

/* Where the next `extra` bytes go. The caller then says where they end. */
ALWAYS_INLINE char *buffer_room(struct buffer *buffer, size_t extra)
{
    if (buffer->capacity - buffer->size <= extra)
        buffer_grow(buffer, extra);
    return buffer->data + buffer->size;
}

ALWAYS_INLINE void buffer_end_at(struct buffer *buffer, const char *end)
{
    buffer->size = (size_t)(end - buffer->data);
    assert(buffer->size < buffer->capacity);
}

ALWAYS_INLINE void buffer_add(struct buffer *buffer, struct text text)
{
    text_put(buffer_room(buffer, text.size), text);
    buffer->size += text.size;
}

static inline void buffer_add_bytes(struct buffer *buffer, const void *bytes, size_t size)
{
    buffer_add(buffer, (struct text){bytes, size});
}

ALWAYS_INLINE void buffer_add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, text_of(string));
}

ALWAYS_INLINE void buffer_add_char(struct buffer *buffer, char byte)
{
    *buffer_room(buffer, 1) = byte;
    buffer->size++;
}

static inline void buffer_add_integer(struct buffer *buffer, uint64_t value, size_t width)
{
    put_integer(buffer_room(buffer, width), value, width);
    buffer->size += width;
}

static inline void buffer_add_double(struct buffer *buffer, double value)
{
    buffer_end_at(buffer, put_double(buffer_room(buffer, sizeof value), value));
}

static inline void buffer_add_varint(struct buffer *buffer, uint64_t value)
{
    buffer_end_at(buffer, put_varint(buffer_room(buffer, MAX_VARINT_BYTES), value));
}

/* With its size before it. */
static inline void buffer_add_sized(struct buffer *buffer, struct text text)
{
    buffer_end_at(buffer, put_sized(buffer_room(buffer, MAX_VARINT_BYTES + text.size), text));
}

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->data, buffer->size};
}

void buffer_add_number(struct buffer *buffer, uint64_t number);
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);
/* The contents, ended by a NUL that the size leaves out. */
char *buffer_string(struct buffer *buffer);
void buffer_drop_front(struct buffer *buffer, size_t count);
void buffer_free(struct buffer *buffer);
