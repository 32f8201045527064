/* Protobuf messages in arenas. In the server, every `string` of a proto is `bytes`. */
#pragma once

#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

static inline struct text from_wire(ProtobufCBinaryData data)
{
    return (struct text){(const char *)data.data, data.len};
}

/* Borrows the bytes, which protobuf-c only reads. */
static inline ProtobufCBinaryData to_wire(struct text text)
{
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
}

/* An empty message. In proto3, that is all zeros. */
static inline void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    ProtobufCMessage *message = (void *)ARENA_NEW(arena, char, descriptor->sizeof_message);
    message->descriptor = descriptor;
    return message;
}

/* Adds an empty message to a repeated field that has only ever grown this way, and gives it. */
#define MESSAGE_ADD(arena, parent, field, descriptor) \
    (*ARENA_PUSH(arena, (parent)->field, (parent)->n_##field) = message_new(arena, &(descriptor)))

/* The message borrows nothing from `bytes`. Returns NULL and sets `*problem` if they are wrong. */
void *message_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     struct text bytes, const char **problem);

void message_encode(struct buffer *out, const void *message);
/* `most_bytes` is 0, or no less than its encoded size. That spares protobuf-c the pass that finds
 * the size, which takes as long as the encoding. */
void message_encode_within(struct buffer *out, const void *message, size_t most_bytes);
/* No less than what a message takes beside its texts and its repeated fields, with a tag and length
 * of its own. */
static inline size_t message_most_overhead(const ProtobufCMessageDescriptor *descriptor)
{
    const size_t tag_bytes = 2, varint_bytes = 10;
    return (descriptor->n_fields + 1) * (tag_bytes + varint_bytes);
}

struct text message_bytes(struct arena *arena, const void *message);

/* A deep copy. */
void *message_clone(struct arena *arena, const void *message);
