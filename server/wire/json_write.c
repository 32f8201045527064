/* Straight into the buffer: building a Jansson tree would cost more than the decision. */
#include "wire/json.h"

#include "base/escape.h"
#include "base/memory.h"
#include "wire/field.h"

static void write_string(struct buffer *out, struct text text)
{
    buffer_add_char(out, '"');
    escape_json(out, text);
    buffer_add_char(out, '"');
}

static void write_signed(struct buffer *out, int64_t number)
{
    if (number < 0)
        buffer_add_char(out, '-');
    buffer_add_number(out,
                      MIN(number < 0 ? -(uint64_t)number : (uint64_t)number, MAX_EXACT_NUMBER));
}

static void write_value(struct buffer *out, const ProtobufCFieldDescriptor *field,
                        const void *value)
{
    const ProtobufCEnumValue *named;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        write_string(out, from_wire(*(const ProtobufCBinaryData *)value));
        break;
    case PROTOBUF_C_TYPE_BOOL:
        buffer_add(out, *(const protobuf_c_boolean *)value ? TEXT("true") : TEXT("false"));
        break;
    case PROTOBUF_C_TYPE_MESSAGE:
        json_encode(out, *(void *const *)value);
        break;
    case PROTOBUF_C_TYPE_UINT64:
        buffer_add_number(out, MIN(*(const uint64_t *)value, MAX_EXACT_NUMBER));
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        write_signed(out, *(const int64_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        buffer_add_number(out, *(const uint32_t *)value);
        break;
    default:
        named = field->descriptor
                    ? protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value)
                    : NULL;
        if (named)
            write_string(out, text_of(named->name));
        else
            write_signed(out, *(const int32_t *)value);
    }
}

static void write_repeated(struct buffer *out, const void *message,
                           const ProtobufCFieldDescriptor *field)
{
    bool is_map = field_is_map(field);
    const char *values = *(char **)field_value(message, field);
    buffer_add_char(out, is_map ? '{' : '[');
    for (size_t i = 0; i < *(size_t *)field_quantifier(message, field); i++) {
        const void *value = values + i * field_size(field);
        if (i)
            buffer_add_char(out, ',');
        if (!is_map) {
            write_value(out, field, value);
            continue;
        }
        const ProtobufCMessage *entry = *(void *const *)value;
        const ProtobufCFieldDescriptor *pair = entry->descriptor->fields;
        write_value(out, &pair[0], field_value(entry, &pair[0]));
        buffer_add_char(out, ':');
        write_value(out, &pair[1], field_value(entry, &pair[1]));
    }
    buffer_add_char(out, is_map ? '}' : ']');
}

static bool is_present(const void *message, const ProtobufCFieldDescriptor *field)
{
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(size_t *)field_quantifier(message, field) > 0;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(uint32_t *)field_quantifier(message, field) == field->id;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return ((ProtobufCBinaryData *)field_value(message, field))->len > 0;
    return field->type != PROTOBUF_C_TYPE_MESSAGE || *(void **)field_value(message, field);
}

static void write_key(struct buffer *out, const char *name)
{
    char *start = buffer_room(out, strlen(name) + 3);
    char *end = start;
    *end++ = '"';
    for (; *name; name++)
        *end++ = (char)(*name == '_' ? *++name - 'a' + 'A' : *name);
    *end++ = '"';
    *end++ = ':';
    buffer_end_at(out, end);
}

void json_encode(struct buffer *out, const void *message)
{
    buffer_add_char(out, '{');
    size_t start = out->size;
    const ProtobufCMessageDescriptor *descriptor =
        message ? ((const ProtobufCMessage *)message)->descriptor : NULL;
    for (unsigned i = 0; descriptor && i < descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
        if (!is_present(message, field))
            continue;
        if (out->size > start)
            buffer_add_char(out, ',');
        write_key(out, field->name);
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_repeated(out, message, field);
        else
            write_value(out, field, field_value(message, field));
    }
    buffer_add_char(out, '}');
}
