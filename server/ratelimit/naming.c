#include "ratelimit/naming.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"

#define SHOWN_HASH_BYTES 6
#define MAX_PART_BYTES 200

bool key_names_secret(struct text key)
{
    static const char *const words[] = {"key",  "token",   "auth",   "secret",
                                        "pass", "session", "cookie", "jwt"};
    if (text_is(key, "generic_key"))
        return false;
    for (; key.size; key = text_skip(key, 1))
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if (text_take_prefix_folded(&(struct text){key.data, key.size}, words[i]))
                return true;
    return false;
}

static void add_printable(struct buffer *out, struct text text)
{
    struct text start = {text.data, MIN(text.size, MAX_PART_BYTES)};
    if (text_is_printable_ascii(start))
        buffer_add(out, start);
    else
        escape_percent(out, start);
    if (start.size < text.size)
        buffer_add_string(out, "...");
}

/* As a path or a URL may, whose query may hold a key. */
static bool has_query(struct text value)
{
    struct text rest = value;
    bool is_url = text_take_while(&rest, LETTERS).size && text_take_prefix(&rest, "://");
    return text_has(value, '?') && (is_url || value.data[0] == '/');
}

static void add_value(struct buffer *out, struct text value, bool is_secret)
{
    /* What is this short is a word, such as a plan's name. */
    const size_t least_secret_bytes = 12;
    struct text rest = value;
    if ((is_secret && value.size >= least_secret_bytes) ||
        text_take_prefix_folded(&rest, "Bearer ") || text_take_prefix_folded(&rest, "Basic ")) {
        unsigned char hash[KEY_HASH_BYTES];
        key_hash_compute(value, hash);
        buffer_add_string(out, "sha256:");
        for (size_t i = 0; i < 2UL * SHOWN_HASH_BYTES; i++)
            buffer_add_char(out, (DIGITS "abcdef")[hash[i / 2] >> (i % 2 ? 0 : 4) & 15]);
    } else if (has_query(value)) {
        add_printable(out, text_take_until(&rest, '?'));
        buffer_add_string(out, "?...");
    } else {
        add_printable(out, value);
    }
}

struct text rule_path_extend(struct arena *arena, struct text parent, const struct rule_node *node)
{
    struct buffer path = {.arena = arena};
    buffer_add(&path, (struct text){parent.data, MIN(parent.size, MAX_LIMIT_NAME_BYTES)});
    buffer_add_char(&path, '.');
    add_printable(&path, node->key);
    buffer_add_string(&path, node->value.size ? "_" : "");
    add_value(&path, node->value, node->hides_values && !text_has(node->value, '*'));
    return buffer_text(&path);
}

struct text rule_name_make(struct arena *arena, struct text path, uint64_t identity)
{
    struct buffer name = {.arena = arena};
    add_printable(&name, path);
    if (name.size > MAX_LIMIT_NAME_BYTES) {
        name.size = MAX_LIMIT_NAME_BYTES - sizeof "...12345678";
        buffer_printf(&name, "...%08x", (uint32_t)identity);
    }
    return (struct text){buffer_string(&name), name.size};
}

void descriptor_name_begin(struct buffer *name, struct text domain)
{
    add_printable(name, domain);
    buffer_add_char(name, ':');
    name->size = MIN(name->size, MAX_NAME_BYTES);
}

void descriptor_name_add(struct buffer *name, struct text key, struct text value, bool is_secret)
{
    if (name->size >= MAX_NAME_BYTES)
        return;
    buffer_add_char(name, ' ');
    add_printable(name, key);
    buffer_add_char(name, '=');
    add_value(name, value, is_secret);
    name->size = MIN(name->size, MAX_NAME_BYTES);
}
