#include "service/tokens.h"

#include "base/file.h"

#include <sodium.h>
#include <unistd.h>

const char *token_list_read(struct arena *arena, const char *path, struct token_list *list)
{
    struct text rest;
    const char *problem = file_read_secrets(arena, path, &rest);
    if (problem)
        return problem;
    for (size_t number = 1; rest.size; number++) {
        struct text line = text_trim(text_take_until(&rest, '\n'));
        if (!line.size || line.data[0] == '#')
            continue;
        if (!text_is_printable_ascii(line) || text_has(line, ' ') || line.data[0] == '"' ||
            line.data[0] == '\'')
            return arena_printf(
                arena,
                "%s:%zu: a line holds one token, in printable ASCII with no spaces or "
                "quotes; a comment goes on a line of its own",
                path, number);
        *ARENA_PUSH(arena, list->items, list->count) = arena_copy(arena, line);
    }
    return list->count ? NULL : arena_printf(arena, "%s holds no token", path);
}

struct text token_generate(struct arena *arena)
{
    const int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    unsigned char bytes[TOKEN_BYTES];
    randombytes_buf(bytes, sizeof bytes);
    size_t size = sodium_base64_encoded_len(sizeof bytes, variant);
    return text_of(sodium_bin2base64(arena_alloc(arena, size), size, bytes, sizeof bytes, variant));
}

int token_file_ensure(const char *path)
{
    if (access(path, F_OK) == 0)
        return 0;
    struct arena arena = {0};
    int error = file_write_private(
        path, text_of(arena_printf(&arena, "%s\n", token_generate(&arena).data)));
    arena_free(&arena);
    return error;
}

static bool is_listed(const struct token_list *list, struct text token)
{
    bool is_found = false;
    for (size_t i = 0; i < list->count; i++)
        is_found |= list->items[i].size == token.size &&
                    sodium_memcmp(list->items[i].data, token.data, token.size) == 0;
    return is_found;
}

bool tokens_accept(const struct tokens *tokens, enum access access, struct text token)
{
    return access == ACCESS_OPEN || !tokens->by_access[access].count ||
           is_listed(&tokens->by_access[access], token) ||
           (access == ACCESS_METRICS && is_listed(&tokens->by_access[ACCESS_ADMIN], token));
}

struct text bearer_token(struct text authorization)
{
    authorization = text_trim(authorization);
    bool is_bearer = text_take_prefix_folded(&authorization, "bearer") &&
                     text_take_while(&authorization, " \t").size;
    return is_bearer ? authorization : (struct text){0};
}
