/* Dynamic metadata, which is a google.protobuf.Struct; and YAML's scalars, as that server types
 * them. */
#pragma once

#include "policy/reader.h"
#include "ratelimit/config.h"
#include "wire/message.h"

#define VALUE_KIND(name) ENVOY__SERVICE__RATELIMIT__V3__VALUE__KIND_##name##_VALUE

typedef Envoy__Service__Ratelimit__V3__Value StructValue;

/* These add an empty value, to be set by one of the next. */
StructValue *struct_add(struct arena *arena, Struct *parent, struct text name);
StructValue *list_add(struct arena *arena, StructValue *list);

void value_set_text(StructValue *value, struct text text);
void value_set_number(StructValue *value, double number);
Struct *value_set_struct(struct arena *arena, StructValue *value);
StructValue *value_set_list(struct arena *arena, StructValue *value);

/* Adds what `into` does not have, at any depth. It borrows from `from`, and never changes that. */
void struct_merge(struct arena *arena, Struct *into, const Struct *from);

/* A descriptor's `metadata`. NULL for NULL. */
const Struct *metadata_read(struct reader *reader, const struct node *node);

/* By YAML 1.1, in which 010 is 8 and y is true. False if the text is none. */
bool yaml_to_number(struct text text, double *number);
bool yaml_to_bool(struct text text, bool *value);
