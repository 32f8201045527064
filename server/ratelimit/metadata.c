#include "ratelimit/metadata.h"

#include "base/memory.h"
#include "wire/field.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

StructValue *struct_add(struct arena *arena, Struct *parent, struct text name)
{
    Envoy__Service__Ratelimit__V3__Struct__FieldsEntry *entry =
        MESSAGE_ADD(arena, parent, fields, ENVOY_TYPE(struct__fields_entry));
    entry->key = to_wire(name);
    return entry->value = message_new(arena, &ENVOY_TYPE(value));
}

StructValue *list_add(struct arena *arena, StructValue *list)
{
    return MESSAGE_ADD(arena, list->list_value, values, ENVOY_TYPE(value));
}

void value_set_text(StructValue *value, struct text text)
{
    value->kind_case = VALUE_KIND(STRING);
    value->string_value = to_wire(text);
}

void value_set_number(StructValue *value, double number)
{
    value->kind_case = VALUE_KIND(NUMBER);
    value->number_value = number;
}

Struct *value_set_struct(struct arena *arena, StructValue *value)
{
    value->kind_case = VALUE_KIND(STRUCT);
    return value->struct_value = message_new(arena, &ENVOY_TYPE(struct));
}

StructValue *value_set_list(struct arena *arena, StructValue *value)
{
    value->kind_case = VALUE_KIND(LIST);
    value->list_value = message_new(arena, &ENVOY_TYPE(list_value));
    return value;
}

static StructValue *struct_find(const Struct *parent, struct text name)
{
    for (size_t i = 0; i < parent->n_fields; i++)
        if (text_equal(entry_key(parent->fields[i]), name))
            return parent->fields[i]->value;
    return NULL;
}

void struct_merge(struct arena *arena, Struct *into, const Struct *from)
{
    for (size_t i = 0; i < from->n_fields; i++) {
        const StructValue *given = from->fields[i]->value;
        bool is_struct = given->kind_case == VALUE_KIND(STRUCT);
        StructValue *own = struct_find(into, entry_key(from->fields[i]));
        if (!own) {
            own = struct_add(arena, into, entry_key(from->fields[i]));
            *own = *given;
            if (is_struct)
                value_set_struct(arena, own);
        }
        if (is_struct && own->kind_case == VALUE_KIND(STRUCT))
            struct_merge(arena, own->struct_value, given->struct_value);
    }
}

bool yaml_to_number(struct text text, double *number)
{
    char digits[64], *end = digits;
    struct text rest = text;
    text_take_while(&rest, DIGITS "abcdefxABCDEF_+-.");
    if (!text.size || rest.size || text.size >= sizeof digits || text.data[0] == '_')
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '_')
            *end++ = text.data[i];
    *end = '\0';
    errno = 0;
    *number = (double)strtoll(digits, &end, 0);
    if (*end || errno)
        *number = strtod(digits, &end);
    return end != digits && !*end && isfinite(*number);
}

bool yaml_to_bool(struct text text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "n", "y"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_equal_folded(text, text_of(words[i]))) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

static void read_value(struct arena *arena, const struct node *node, StructValue *value)
{
    double number;
    bool flag;
    if (node->kind == NODE_MAP) {
        Struct *map = value_set_struct(arena, value);
        for (const struct entry *entry = node->entries; map->n_fields < node->count; entry++)
            read_value(arena, entry->value,
                       struct_add(arena, map, arena_copy(arena, entry->key->text)));
    } else if (node->kind == NODE_LIST) {
        value_set_list(arena, value);
        for (size_t i = 0; i < node->count; i++)
            read_value(arena, node->entries[i].value, list_add(arena, value));
    } else if (node_is_null(node)) {
        value->kind_case = VALUE_KIND(NULL);
    } else if (node->is_plain && yaml_to_bool(node->text, &flag)) {
        value->kind_case = VALUE_KIND(BOOL);
        value->bool_value = flag;
    } else if (node->is_plain && yaml_to_number(node->text, &number)) {
        value_set_number(value, number);
    } else {
        value_set_text(value, arena_copy(arena, node->text));
    }
}

const Struct *metadata_read(struct reader *reader, const struct node *node)
{
    const struct entry *entries;
    StructValue value = {0};
    if (read_map(reader, node, "`metadata`", &entries))
        read_value(reader->arena, node, &value);
    return value.struct_value;
}
