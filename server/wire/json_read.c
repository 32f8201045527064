#include "wire/json.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/suggest.h"
#include "wire/field.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#define TWO_TO_THE_64 18446744073709551616.0

/* Where a value is, for an error. */
struct trail {
    const struct trail *parent;
    const char *name; /* NULL for an element of a list */
    size_t index;
};

struct reading {
    struct arena *arena;
    const char *problem;
};

static void write_trail(struct buffer *out, const struct trail *trail)
{
    if (!trail)
        return;
    write_trail(out, trail->parent);
    if (trail->name) {
        buffer_add_string(out, out->size ? "." : "");
        escape_controls(out, (struct text){trail->name, strnlen(trail->name, MAX_NAME_BYTES)});
    } else {
        buffer_printf(out, "[%zu]", trail->index);
    }
}

static bool fail(struct reading *reading, const struct trail *trail, const char *problem)
{
    struct buffer out = {.arena = reading->arena};
    write_trail(&out, trail);
    buffer_printf(&out, "%s%s", out.size ? ": " : "", problem);
    reading->problem = buffer_string(&out);
    return false;
}

static bool real_to_integer(double real, uint64_t *number)
{
    if (!(real >= 0 && real <= TWO_TO_THE_64))
        return false;
    *number = real == TWO_TO_THE_64 ? UINT64_MAX : (uint64_t)real; /* which rounds to it */
    return (double)*number == real;
}

/* A number, or a string that holds one. */
static bool read_magnitude(const json_t *json, uint64_t *number, bool *is_negative)
{
    *is_negative = json_number_value(json) < 0;
    if (json_is_integer(json)) {
        uint64_t bits = (uint64_t)json_integer_value(json);
        *number = *is_negative ? -bits : bits;
        return true;
    }
    if (json_is_real(json))
        return real_to_integer(*is_negative ? -json_real_value(json) : json_real_value(json),
                               number);
    struct text text = {json_string_value(json), json_string_length(json)};
    *is_negative = text_take_prefix(&text, "-");
    struct text rest = text;
    if (!text_take_while(&rest, DIGITS).size || !rest.size)
        return text_to_number(text, number);
    char *end;
    text_take_while(&rest, DIGITS ".eE+-");
    return !rest.size && real_to_integer(strtod(text.data, &end), number) && !*end;
}

bool json_to_integer(const json_t *json, uint64_t *number)
{
    bool is_negative;
    return read_magnitude(json, number, &is_negative) && !is_negative;
}

static bool read_integer(struct reading *reading, const ProtobufCFieldDescriptor *field,
                         const json_t *json, const struct trail *trail, void *value)
{
    bool is_signed = field_is_signed(field), is_negative;
    size_t bits = 8 * field_size(field) - is_signed;
    uint64_t number, most = UINT64_MAX >> (64 - bits);
    if (!read_magnitude(json, &number, &is_negative) || (is_negative && !is_signed) ||
        number > most + is_negative)
        return fail(reading, trail,
                    arena_printf(reading->arena, "expected a whole number from %s to 2^%zu - 1",
                                 is_signed ? arena_printf(reading->arena, "-2^%zu", bits) : "0",
                                 bits));
    number = is_negative ? -number : number;
    if (field_size(field) == sizeof number)
        *(uint64_t *)value = number;
    else
        *(uint32_t *)value = (uint32_t)number;
    return true;
}

static bool read_enum(struct reading *reading, const ProtobufCEnumDescriptor *descriptor,
                      const json_t *json, const struct trail *trail, int *value)
{
    const ProtobufCEnumValue *found = NULL;
    if (json_is_string(json))
        found = protobuf_c_enum_descriptor_get_value_by_name(descriptor, json_string_value(json));
    else if (json_is_integer(json) && json_integer_value(json) == (int)json_integer_value(json))
        found = protobuf_c_enum_descriptor_get_value(descriptor, (int)json_integer_value(json));
    if (found)
        *value = found->value;
    return found || fail(reading, trail,
                         arena_printf(reading->arena, "expected a value of %s", descriptor->name));
}

static void *read_message(struct reading *reading, const ProtobufCMessageDescriptor *descriptor,
                          json_t *json, const struct trail *trail);

static bool read_value(struct reading *reading, const ProtobufCFieldDescriptor *field, json_t *json,
                       const struct trail *trail, void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        if (!json_is_string(json))
            return fail(reading, trail, "expected a string");
        *(ProtobufCBinaryData *)value = to_wire(arena_copy(
            reading->arena, (struct text){json_string_value(json), json_string_length(json)}));
        return true;
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)value = json_is_true(json);
        return json_is_boolean(json) || fail(reading, trail, "expected true or false");
    case PROTOBUF_C_TYPE_ENUM:
        return read_enum(reading, field->descriptor, json, trail, value);
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)value = read_message(reading, field->descriptor, json, trail);
        return *(void **)value;
    default:
        return read_integer(reading, field, json, trail, value);
    }
}

static bool read_map(struct reading *reading, const ProtobufCFieldDescriptor *field, json_t *json,
                     const struct trail *trail, void *message)
{
    if (!json_is_object(json))
        return fail(reading, trail, "expected an object");
    const ProtobufCMessageDescriptor *descriptor = field->descriptor;
    void **entries = ARENA_NEW(reading->arena, void *, json_object_size(json));
    *(void ***)field_value(message, field) = entries;
    *(size_t *)field_quantifier(message, field) = json_object_size(json);
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member) {
        void *entry = *entries++ = message_new(reading->arena, descriptor);
        *(ProtobufCBinaryData *)field_value(entry, &descriptor->fields[0]) =
            to_wire(arena_copy(reading->arena, text_of(key)));
        if (!read_value(reading, &descriptor->fields[1], member, &(struct trail){trail, key, 0},
                        field_value(entry, &descriptor->fields[1])))
            return false;
    }
    return true;
}

static bool read_field(struct reading *reading, const ProtobufCFieldDescriptor *field, json_t *json,
                       const struct trail *trail, void *message)
{
    if (json_is_null(json))
        return true;
    if (field_is_map(field))
        return read_map(reading, field, json, trail, message);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)field_quantifier(message, field) = field->id;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return read_value(reading, field, json, trail, field_value(message, field));

    if (!json_is_array(json))
        return fail(reading, trail, "expected an array");
    size_t count = json_array_size(json);
    char *values = arena_alloc(reading->arena, count * field_size(field));
    *(void **)field_value(message, field) = values;
    *(size_t *)field_quantifier(message, field) = count;
    for (size_t i = 0; i < count; i++)
        if (!read_value(reading, field, json_array_get(json, i), &(struct trail){trail, NULL, i},
                        values + i * field_size(field)))
            return false;
    return true;
}

static bool is_camel_case_of(const char *key, const char *name)
{
    for (; *name; key++, name++)
        if (*key != (*name == '_' ? toupper(*++name) : *name))
            return false;
    return !*key;
}

static const ProtobufCFieldDescriptor *find_field(const ProtobufCMessageDescriptor *descriptor,
                                                  const char *key)
{
    for (const ProtobufCFieldDescriptor *field = descriptor->fields;
         field < descriptor->fields + descriptor->n_fields; field++)
        if (*key == *field->name &&
            (is_camel_case_of(key, field->name) || strcmp(key, field->name) == 0))
            return field;
    return NULL;
}

static void fail_unknown(struct reading *reading, const ProtobufCMessageDescriptor *descriptor,
                         const struct trail *trail)
{
    struct suggestion suggestion = {.given = text_of(trail->name)};
    for (unsigned i = 0; i < descriptor->n_fields; i++)
        suggestion_offer(&suggestion, text_of(descriptor->fields[i].name));
    fail(reading, trail,
         arena_printf(reading->arena, "unknown field%s",
                      suggestion_hint(&suggestion, reading->arena)));
}

static void *read_message(struct reading *reading, const ProtobufCMessageDescriptor *descriptor,
                          json_t *json, const struct trail *trail)
{
    if (!json_is_object(json)) {
        fail(reading, trail, "expected a JSON object");
        return NULL;
    }
    void *message = message_new(reading->arena, descriptor);
    uint64_t seen = 0;
    assert(descriptor->n_fields <= 8 * sizeof seen);
    const char *key;
    json_t *member;
    json_object_foreach (json, key, member) {
        struct trail here = {trail, key, 0};
        const ProtobufCFieldDescriptor *field = find_field(descriptor, key);
        uint64_t bit = field ? 1ULL << (field - descriptor->fields) : 0;
        if (!field)
            fail_unknown(reading, descriptor, &here);
        else if (seen & bit)
            fail(reading, &here, "given twice, in two spellings");
        else
            read_field(reading, field, member, &here, message);
        if (reading->problem)
            return NULL;
        seen |= bit;
    }
    return message;
}

void *json_to_message(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                      json_t *json, const char **problem)
{
    struct reading reading = {.arena = arena};
    void *message = read_message(&reading, descriptor, json, NULL);
    *problem = reading.problem;
    return message;
}

/* Jansson allocates for every value and has no cap of its own, so look before it does. */
static const char *check_size(struct arena *arena, struct text text)
{
    size_t values = 0;
    long depth = 0;
    bool is_in_string = false;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        is_in_string ^= byte == '"';
        if (is_in_string) {
            i += byte == '\\';
            continue;
        }
        depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        values += byte == ',' || byte == '[' || byte == '{';
        if (depth > MAX_JSON_DEPTH)
            return arena_printf(arena, "the JSON is nested more than %d deep", MAX_JSON_DEPTH);
    }
    return values > MAX_JSON_VALUES
               ? arena_printf(arena, "the JSON holds over %d values", MAX_JSON_VALUES)
               : NULL;
}

json_t *json_parse(struct arena *arena, struct text text, const char **problem)
{
    text_take_prefix(&text, BYTE_ORDER_MARK);
    *problem = text.size ? check_size(arena, text)
                         : "expected a JSON object, such as {}, but found nothing";
    if (*problem)
        return NULL;
    size_t flags = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_error_t error;
    json_t *json = json_loadb(text.data, text.size, flags, &error);
    /* Jansson's integers end at 2^63. No limit comes near that, so the lost digits change nothing.
     */
    if (!json && json_error_code(&error) == json_error_numeric_overflow)
        json = json_loadb(text.data, text.size, flags | JSON_DECODE_INT_AS_REAL, &error);
    if (json)
        return json;
    /* It quotes the text near the error, which may be a key, unless that is the name of a field. */
    char *excerpt = strstr(error.text, " near '");
    if (excerpt && json_error_code(&error) != json_error_duplicate_key &&
        json_error_code(&error) != json_error_null_byte_in_key)
        *excerpt = '\0';
    *problem = arena_printf(arena, "not valid JSON at byte %d: %s", error.position, error.text);
    return NULL;
}

/* While it is set, Jansson allocates from it, and the tree is freed all at once. */
static _Thread_local struct arena *tree_arena;

static void *allocate_value(size_t size)
{
    return tree_arena ? arena_alloc(tree_arena, size) : malloc(size);
}

static void free_value(void *value)
{
    if (!tree_arena)
        free(value);
}

__attribute__((constructor)) static void set_allocator(void)
{
    json_set_alloc_funcs(allocate_value, free_value);
}

void *json_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                  struct text text, const char **problem)
{
    struct arena tree = {0};
    tree_arena = &tree;
    json_t *json = json_parse(arena, text, problem);
    void *message = json ? json_to_message(arena, descriptor, json, problem) : NULL;
    tree_arena = NULL;
    arena_free(&tree);
    return message;
}
