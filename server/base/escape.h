/* Keeps outside text as text in the place where it lands. */
#pragma once

#include "base/buffer.h"

typedef void escape_fn(struct buffer *out, struct text text);

void escape_nothing(struct buffer *out, struct text text);
/* For the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void escape_json(struct buffer *out, struct text text);
/* For HTML and XML, in text or in a quoted attribute. */
void escape_markup(struct buffer *out, struct text text);
/* For a header's value or grpc-message: %XX for `%` and for all but printable ASCII. */
void escape_percent(struct buffer *out, struct text text);
/* For a terminal or a log line: \xXX for control characters and bytes that are not UTF-8. */
void escape_controls(struct buffer *out, struct text text);
/* A whole cell of CSV. One that a spreadsheet would take for a formula, a number or a date gets an
 * apostrophe first. */
void escape_csv(struct buffer *out, struct text text);

/* Safe for a message: in double quotes, with controls escaped, and cut short if long. */
const char *quoted(struct arena *arena, struct text text);
