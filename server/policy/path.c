#include "policy/path.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <unicase.h>

static int hex_value(char digit)
{
    return isdigit((unsigned char)digit) ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

/* The byte that a %XX at `at` stands for, or -1. */
static int escaped_byte(struct text text, size_t at)
{
    bool is_escape = text.data[at] == '%' && at + 2 < text.size &&
                     isxdigit((unsigned char)text.data[at + 1]) &&
                     isxdigit((unsigned char)text.data[at + 2]);
    return is_escape ? hex_value(text.data[at + 1]) * 16 + hex_value(text.data[at + 2]) : -1;
}

struct text percent_decode(struct arena *arena, struct text text)
{
    if (!text_has(text, '%'))
        return text;
    char *out = arena_alloc(arena, text.size);
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        int byte = escaped_byte(text, i);
        out[size++] = (char)(byte < 0 ? text.data[i] : byte);
        i += byte < 0 ? 0 : 2;
    }
    return (struct text){out, size};
}

static struct text lowered(struct arena *arena, struct text text)
{
    char *out = arena_alloc(arena, text.size);
    unsigned all_bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        out[i] = (char)tolower((unsigned char)text.data[i]);
        all_bits |= (unsigned char)text.data[i];
    }
    if (all_bits < 0x80 || !text_is_utf8(text))
        return (struct text){out, text.size};
    size_t size;
    char *wide = must(u8_tolower((const uint8_t *)text.data, text.size, NULL, NULL, NULL, &size));
    text = arena_copy(arena, (struct text){wide, size});
    free(wide);
    return text;
}

struct text path_normalise_segment(struct arena *arena, struct text segment)
{
    return lowered(arena, percent_decode(arena, segment));
}

static struct text bare_path(struct text target)
{
    target = text_take_until(&target, '#');
    target = text_take_until(&target, '?');
    struct text rest = target;
    if (!text_take_while(&rest, LETTERS DIGITS "+.-").size || !text_take_prefix(&rest, "://"))
        return target;
    while (rest.size && rest.data[0] != '/' && rest.data[0] != '\\')
        rest = text_skip(rest, 1);
    return rest;
}

static bool is_dots(struct text segment)
{
    return text_is(segment, ".") || text_is(segment, "..");
}

static bool has_odd_bytes(struct text path)
{
    for (size_t i = 0; i < path.size; i++) {
        char byte = path.data[i];
        if (byte == ';' || byte == '\\' || (byte == '/' && i > 0 && path.data[i - 1] == '/'))
            return true;
        int escaped = escaped_byte(path, i);
        if (escaped >= 0 && text_has(TEXT("/\\.;%\0"), (char)escaped))
            return true;
    }
    return false;
}

static void read_resolved(struct arena *arena, struct text path, struct segments *segments)
{
    path = percent_decode(arena, path);
    segments->items = arena_alloc(arena, (path.size / 2 + 1) * sizeof(struct text));
    for (size_t start = 0, end = 0; start < path.size; start = ++end) {
        while (end < path.size && path.data[end] != '/' && path.data[end] != '\\')
            end++;
        struct text segment = text_take_until(&(struct text){path.data + start, end - start}, ';');
        if (text_is(segment, ".."))
            segments->count -= segments->count > 0;
        else if (segment.size && !is_dots(segment))
            segments->items[segments->count++] = lowered(arena, segment);
    }
}

/* As most are: there is nothing in it to decode, fold or cut off. */
static bool is_plain(struct text target)
{
    for (size_t i = 0; i < target.size; i++) {
        char byte = target.data[i];
        if (!(byte >= 'a' && byte <= 'z') && !(byte >= '-' && byte <= '9') && byte != '_')
            return false;
        if (byte == '/' && i > 0 && target.data[i - 1] == '/')
            return false;
    }
    return true;
}

void path_read(struct arena *arena, struct text target, struct path *path)
{
    bool needs_work = !is_plain(target);
    struct text bare = needs_work ? bare_path(target) : target;
    *path = (struct path){.reading_count = 1, .is_odd = needs_work && has_odd_bytes(bare)};
    struct segments literal = {0};
    for (struct text rest = bare; rest.size;) {
        struct text segment = text_take_until(&rest, '/');
        path->is_odd |= is_dots(segment);
        if (segment.size)
            *ARENA_PUSH(arena, literal.items, literal.count) =
                needs_work ? path_normalise_segment(arena, segment) : segment;
    }
    if (path->is_odd) {
        read_resolved(arena, bare, &path->readings[0]);
        path->reading_count = 2;
    }
    path->readings[path->reading_count - 1] = literal;
}
