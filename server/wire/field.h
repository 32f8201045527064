/* The fields of a message, reached through its descriptor. */
#pragma once

#include "wire/message.h"

/* The build turns each map into a list of these. */
static inline bool field_is_map(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_MESSAGE &&
           strstr(((const ProtobufCMessageDescriptor *)field->descriptor)->short_name, "Entry");
}

static inline void *field_value(const void *message, const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->offset;
}

/* A size_t for a repeated field; for a member of a oneof, the uint32_t that says which is set. */
static inline void *field_quantifier(const void *message, const ProtobufCFieldDescriptor *field)
{
    return (char *)message + field->quantifier_offset;
}

/* Of one element of a repeated field. The protos use no other types. */
static inline size_t field_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_UINT64:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}
