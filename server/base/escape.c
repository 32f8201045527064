#include "base/escape.h"

#include "base/memory.h"

#include <unistr.h>

#define MAX_QUOTED_BYTES 80

static void add_hex(struct buffer *out, const char *prefix, unsigned char byte)
{
    buffer_add_string(out, prefix);
    buffer_add_char(out, "0123456789ABCDEF"[byte >> 4]);
    buffer_add_char(out, "0123456789ABCDEF"[byte & 15]);
}

/* The bytes in the first character, or 0 if `text` does not start with UTF-8. */
static size_t first_character(struct text text, ucs4_t *character)
{
    int size = u8_mbtoucr(character, (const uint8_t *)text.data, text.size);
    return size > 0 ? (size_t)size : 0;
}

void escape_nothing(struct buffer *out, struct text text)
{
    buffer_add(out, text);
}

static bool is_plain_in_json(unsigned char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

void escape_json(struct buffer *out, struct text text)
{
    while (text.size) {
        size_t size = 0;
        while (size < text.size && is_plain_in_json((unsigned char)text.data[size]))
            size++;
        buffer_add_bytes(out, text.data, size);
        text = text_skip(text, size);
        if (!text.size)
            break;

        ucs4_t character = (unsigned char)text.data[0];
        size = character < 0x80 ? 1 : first_character(text, &character);
        if (size == 0) {
            buffer_add_string(out, "\\uFFFD");
        } else if (character == '"' || character == '\\') {
            buffer_add_char(out, '\\');
            buffer_add_char(out, (char)character);
        } else if (character < 0xA0) {
            add_hex(out, "\\u00", (unsigned char)character);
        } else {
            buffer_add_bytes(out, text.data, size);
        }
        text = text_skip(text, MAX(size, 1));
    }
}

void escape_markup(struct buffer *out, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        switch (text.data[i]) {
        case '&':
            buffer_add_string(out, "&amp;");
            break;
        case '<':
            buffer_add_string(out, "&lt;");
            break;
        case '>':
            buffer_add_string(out, "&gt;");
            break;
        case '"':
            buffer_add_string(out, "&quot;");
            break;
        case '\'':
            buffer_add_string(out, "&#39;");
            break;
        default:
            buffer_add_char(out, text.data[i]);
        }
    }
}

void escape_percent(struct buffer *out, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        /* HTTP strips the spaces around a value, which would turn one name into another. */
        bool is_outer_space = byte == ' ' && (i == 0 || i == text.size - 1);
        if (byte < ' ' || byte > '~' || byte == '%' || is_outer_space)
            add_hex(out, "%", byte);
        else
            buffer_add_char(out, (char)byte);
    }
}

void escape_controls(struct buffer *out, struct text text)
{
    while (text.size) {
        ucs4_t character;
        size_t size = first_character(text, &character);
        if (size == 0 || character < ' ' || (character >= 0x7F && character < 0xA0)) {
            add_hex(out, "\\x", (unsigned char)text.data[0]);
            size = 1;
        } else {
            buffer_add_bytes(out, text.data, size);
        }
        text = text_skip(text, size);
    }
}

const char *quoted(struct arena *arena, struct text text)
{
    size_t shown = MIN(text.size, MAX_QUOTED_BYTES);
    struct buffer out = {.arena = arena};
    buffer_add_char(&out, '"');
    escape_controls(&out, (struct text){text.data, shown});
    buffer_add_string(&out, shown < text.size ? "...\"" : "\"");
    return buffer_string(&out);
}

void escape_csv(struct buffer *out, struct text text)
{
    struct text rest = text_trim(text);
    bool is_formula = text.size && (text_has(TEXT("\t\r\n'"), text.data[0]) ||
                                    (rest.size && text_has(TEXT("=+-@"), rest.data[0])));
    bool is_number = rest.size && text_has(TEXT(DIGITS "."), rest.data[0]) &&
                     text_take_while(&rest, DIGITS ".,:/-+eE% ").size && !rest.size;
    buffer_add_string(out, is_formula || is_number ? "\"'" : "\"");
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"')
            buffer_add_char(out, '"');
        buffer_add_char(out, text.data[i]);
    }
    buffer_add_char(out, '"');
}
