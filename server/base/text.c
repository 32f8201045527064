#include "base/text.h"

#include <ctype.h>
#include <unistr.h>

int text_compare(struct text a, struct text b)
{
    size_t shared = a.size < b.size ? a.size : b.size;
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

int text_order(const void *a, const void *b)
{
    return text_compare(*(const struct text *)a, *(const struct text *)b);
}

bool text_equal_folded(struct text a, struct text b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (tolower((unsigned char)a.data[i]) != tolower((unsigned char)b.data[i]))
            return false;
    return true;
}

bool text_names_field(struct text text, const char *name)
{
    for (size_t i = 0; i < text.size; i++) {
        if (*name == '_' && text_has(TEXT("_- "), text.data[i])) {
            name++;
            continue;
        }
        name += *name == '_';
        if (!*name || *name++ != tolower((unsigned char)text.data[i]))
            return false;
    }
    return !*name;
}

struct text text_trim(struct text text)
{
    while (text.size && isspace((unsigned char)text.data[0]))
        text = text_skip(text, 1);
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool take_prefix(struct text *rest, struct text prefix,
                        bool (*equal)(struct text, struct text))
{
    if (rest->size < prefix.size || !equal((struct text){rest->data, prefix.size}, prefix))
        return false;
    *rest = text_skip(*rest, prefix.size);
    return true;
}

bool text_take_prefix(struct text *rest, const char *prefix)
{
    return take_prefix(rest, text_of(prefix), text_equal);
}

bool text_take_prefix_folded(struct text *rest, const char *prefix)
{
    return take_prefix(rest, text_of(prefix), text_equal_folded);
}

struct text text_take_until(struct text *rest, char separator)
{
    const char *found = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    struct text taken = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = text_skip(*rest, taken.size < rest->size ? taken.size + 1 : rest->size);
    return taken;
}

struct text text_take_while(struct text *rest, const char *accepted)
{
    struct text taken = {rest->data, 0};
    while (taken.size < rest->size && rest->data[taken.size] &&
           strchr(accepted, rest->data[taken.size]))
        taken.size++;
    *rest = text_skip(*rest, taken.size);
    return taken;
}

bool text_to_number(struct text text, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!isdigit((unsigned char)text.data[i]) || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, text.data[i] - '0', number))
            return false;
    return text.size > 0;
}

bool text_is_printable_ascii(struct text text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] < ' ' || (unsigned char)text.data[i] > '~')
            return false;
    return true;
}

bool text_is_utf8(struct text text)
{
    return text.size == 0 || !u8_check((const uint8_t *)text.data, text.size);
}

bool text_is_http_token(struct text text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum((unsigned char)text.data[i]) &&
            !text_has(TEXT("!#$%&'*+-.^_`|~"), text.data[i]))
            return false;
    return text.size > 0;
}
