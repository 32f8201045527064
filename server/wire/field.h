/* The fields of a message, reached through its descriptor. */
#pragma once

#include "wire/message.h"

/* protobuf-c keeps no sign of a map, so proto/CMakeLists.txt gives the type of its pairs such a
 * name. */
static inline bool field_is_map(const ProtobufCFieldDescriptor *field)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE || field->label != PROTOBUF_C_LABEL_REPEATED)
        return false;
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    return strstr(entry->name, "_entry");
}

static inline bool field_is_signed(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_SINT32 ||
           field->type == PROTOBUF_C_TYPE_INT64 || field->type == PROTOBUF_C_TYPE_SINT64;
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
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

/* A text or a flag with presence, by name. A flag reads as "true" or "false"; empty is not given.
 */
struct text message_get_text(const void *message, const char *name);
void message_set_text(void *message, const char *name, struct text value);

/* Of an entry of a map with text keys. */
static inline struct text entry_key(const void *entry)
{
    const ProtobufCMessageDescriptor *descriptor = ((const ProtobufCMessage *)entry)->descriptor;
    return from_wire(*(ProtobufCBinaryData *)field_value(entry, &descriptor->fields[0]));
}
