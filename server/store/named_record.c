#include "store/named_record.h"

struct named_record named_record_read(struct state state)
{
    uint64_t size;
    if (!take_varint64(&state.bytes, &size) || size > state.bytes.size)
        return (struct named_record){0};
    return (struct named_record){{state.bytes.data, size}, text_skip(state.bytes, size)};
}

struct edit named_record_write(struct arena *arena, struct named_record record)
{
    struct buffer out = {.arena = arena};
    buffer_add_varint(&out, record.name.size);
    buffer_add(&out, record.name);
    buffer_add(&out, record.body);
    return (struct edit){true, .tail = buffer_text(&out), .expires_ms = LAST_EXPIRY_MS};
}
