/* A borrowed run of bytes with a length. It need not end in NUL; zeroed, it is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
/* The largest integer that JSON readers keep exact. */
#define MAX_EXACT_NUMBER ((1ULL << 53) - 1)

/* For the few helpers that mostly get constants, which the compiler would not see through a call.
 */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

struct text {
    const char *data;
    size_t size;
};

#define TEXT_INIT(literal)              \
    {                                   \
        "" literal, sizeof(literal) - 1 \
    }
#define TEXT(literal) ((struct text)TEXT_INIT(literal))
/* The two arguments of a "%.*s". */
#define TEXT_ARG(text) (int)(text).size, (text).size ? (text).data : ""

ALWAYS_INLINE struct text text_of(const char *string)
{
    return (struct text){string, string ? strlen(string) : 0};
}

ALWAYS_INLINE bool text_equal(struct text a, struct text b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

ALWAYS_INLINE bool text_is(struct text text, const char *string)
{
    return text_equal(text, text_of(string));
}

static inline bool text_has(struct text text, char byte)
{
    return text.size > 0 && memchr(text.data, byte, text.size);
}

static inline struct text text_or(struct text text, struct text fallback)
{
    return text.size ? text : fallback;
}

/* `count` must not exceed the size. */
static inline struct text text_skip(struct text text, size_t count)
{
    return count ? (struct text){text.data + count, text.size - count} : text;
}

/* Copies the bytes to `out` and returns their end. */
ALWAYS_INLINE void *text_put(void *out, struct text text)
{
    return text.size ? (char *)memcpy(out, text.data, text.size) + text.size : out;
}

int text_compare(struct text a, struct text b);
/* For qsort() and bsearch(), on anything that starts with a struct text. */
int text_order(const void *a, const void *b);
/* Ignores ASCII letter case. */
bool text_equal_folded(struct text a, struct text b);
/* Whether it spells a snake_case name in any way: paidUntil, paid-until or Paid Until. */
bool text_names_field(struct text text, const char *name);
struct text text_trim(struct text text);

/* These consume the start of `*rest`. */
bool text_take_prefix(struct text *rest, const char *prefix);
bool text_take_prefix_folded(struct text *rest, const char *prefix);
/* Returns what precedes the first `separator`, or everything, and leaves what follows it. */
struct text text_take_until(struct text *rest, char separator);
/* Returns the leading bytes that are among `accepted`. */
struct text text_take_while(struct text *rest, const char *accepted);

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Decimal digits only. False if empty or past 64 bits. */
bool text_to_number(struct text text, uint64_t *number);
bool text_is_printable_ascii(struct text text);
bool text_is_utf8(struct text text);
/* What RFC 9110 allows in a method or a header's name. */
bool text_is_http_token(struct text text);
