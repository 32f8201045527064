#include "wire/message.h"

#include "base/bounds.h"
#include "base/memory.h"

struct decoding {
    struct arena *arena;
    size_t room;
};

/* Two bytes on the wire can ask for a whole struct, so the decoded size has a cap of its own. */
static void *allocate(void *context, size_t size)
{
    struct decoding *decoding = context;
    decoding->room -= MIN(decoding->room, size + ARENA_ALIGNMENT);
    return decoding->room ? arena_alloc(decoding->arena, size) : NULL;
}

static void keep(void *context, void *pointer)
{
    (void)context;
    (void)pointer;
}

static void *unpack(struct decoding *decoding, const ProtobufCMessageDescriptor *descriptor,
                    struct text bytes)
{
    ProtobufCAllocator allocator = {allocate, keep, decoding};
    return protobuf_c_message_unpack(descriptor, &allocator, bytes.size,
                                     (const uint8_t *)bytes.data);
}

void *message_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     struct text bytes, const char **problem)
{
    struct decoding decoding = {arena, MAX(MAX_DECODED_BYTES, 2 * bytes.size)};
    void *message = unpack(&decoding, descriptor, bytes);
    if (!message)
        *problem = arena_printf(
            arena, decoding.room ? "the message is not a valid %s" : "this %s has too many fields",
            descriptor->name);
    return message;
}

void message_encode_within(struct buffer *out, const void *message, size_t most_bytes)
{
#ifdef RATION_CHECK_MEMORY
    if (most_bytes && most_bytes < protobuf_c_message_get_packed_size(message))
        __builtin_trap();
#endif
    char *room =
        buffer_room(out, most_bytes ? most_bytes : protobuf_c_message_get_packed_size(message));
    buffer_end_at(out, room + protobuf_c_message_pack(message, (uint8_t *)room));
}

void message_encode(struct buffer *out, const void *message)
{
    message_encode_within(out, message, 0);
}

struct text message_bytes(struct arena *arena, const void *message)
{
    struct buffer bytes = {.arena = arena};
    message_encode(&bytes, message);
    return buffer_text(&bytes);
}

void *message_clone(struct arena *arena, const void *message)
{
    const ProtobufCMessageDescriptor *descriptor = ((const ProtobufCMessage *)message)->descriptor;
    return must(
        unpack(&(struct decoding){arena, SIZE_MAX}, descriptor, message_bytes(arena, message)));
}
