/* The JSON form of every message, driven by protobuf-c's descriptors. It is ProtoJSON, except that
 * numbers and booleans are always written, and 64-bit integers are written as numbers. */
#pragma once

#include "wire/message.h"

#include <jansson.h>

/* These return NULL and set `*problem`, which names the field. A message borrows nothing. */

/* The caller owns the result. */
json_t *json_parse(struct arena *arena, struct text text, const char **problem);
void *json_to_message(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                      json_t *json, const char **problem);
/* Both steps at once. */
void *json_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                  struct text text, const char **problem);

/* On one line. */
void json_encode(struct buffer *out, const void *message);

/* Google's JSON and the Connect protocol both allow these. */
bool json_to_integer(const json_t *json, uint64_t *number);
