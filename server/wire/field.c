#include "wire/field.h"

#include <assert.h>

static const ProtobufCFieldDescriptor *find_field(const void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
        ((const ProtobufCMessage *)message)->descriptor, name);
    assert(field && (field->type == PROTOBUF_C_TYPE_BYTES || field->type == PROTOBUF_C_TYPE_BOOL));
    return field;
}

struct text message_get_text(const void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field = find_field(message, name);
    const void *value = field_value(message, field);
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return from_wire(*(const ProtobufCBinaryData *)value);
    if (*(const protobuf_c_boolean *)value)
        return TEXT("true");
    bool is_given = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
                    *(uint32_t *)field_quantifier(message, field) == field->id;
    return is_given ? TEXT("false") : TEXT("");
}

void message_set_text(void *message, const char *name, struct text value)
{
    const ProtobufCFieldDescriptor *field = find_field(message, name);
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        *(ProtobufCBinaryData *)field_value(message, field) = to_wire(value);
    else
        *(protobuf_c_boolean *)field_value(message, field) = text_is(value, "true");
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)field_quantifier(message, field) = value.size ? field->id : 0;
}
