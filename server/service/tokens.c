#include "service/tokens.h"

#include "base/bounds.h"
#include "base/file.h"

#include <sodium.h>
#include <unistd.h>

#define SPACES " \t"

const char *const admin_role_names[ADMIN_ROLES] = {"admin", "read", "support", "billing"};

static struct text take_word(struct text *line)
{
    size_t size = 0;
    while (size < line->size && !text_has(TEXT(SPACES), line->data[size]))
        size++;
    struct text word = {line->data, size};
    *line = text_trim(text_skip(*line, size));
    return word;
}

/* It never repeats a word, which may be a token in the wrong place. */
static const char *read_line(struct text line, bool has_roles, struct token *token)
{
    *token = (struct token){.secret = take_word(&line)};
    if (!text_is_printable_ascii(token->secret) || text_has(TEXT("\"'"), token->secret.data[0]) ||
        (line.size && (!has_roles || line.data[0] == '#')))
        return "a line holds one token, in printable ASCII with no spaces or quotes; a comment "
               "goes on a line of its own";
    struct text role = text_or(take_word(&line), TEXT("admin"));
    while (token->actor.role < ADMIN_ROLES &&
           !text_equal_folded(role, text_of(admin_role_names[token->actor.role])))
        token->actor.role++;
    if (token->actor.role == ADMIN_ROLES)
        return "a line is TOKEN [ROLE [NAME]], where the role is read, support, billing or admin";
    if (text_has(line, '#'))
        return "a comment goes on a line of its own";
    token->actor.name = text_or(line, text_of(admin_role_names[token->actor.role]));
    return text_is_utf8(line) && line.size <= MAX_NAME_BYTES
               ? NULL
               : "the name is too long, or is not UTF-8";
}

static const struct token *find_token(const struct token_list *list, struct text secret)
{
    const struct token *found = NULL;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].secret.size == secret.size &&
            sodium_memcmp(list->items[i].secret.data, secret.data, secret.size) == 0)
            found = &list->items[i];
    return found;
}

const char *token_list_read(struct arena *arena, const char *path, bool has_roles,
                            struct token_list *list)
{
    struct text rest;
    const char *problem = file_read_secrets(arena, path, &rest);
    for (size_t number = 1; !problem && rest.size; number++) {
        struct text line = text_trim(text_take_until(&rest, '\n'));
        if (!line.size || line.data[0] == '#')
            continue;
        struct token token;
        problem = read_line(line, has_roles, &token);
        const struct token *twin = find_token(list, token.secret);
        if (!problem && twin &&
            (twin->actor.role != token.actor.role ||
             !text_equal(twin->actor.name, token.actor.name)))
            problem = "an earlier line has this token too, with another role or name";
        if (problem)
            return arena_printf(arena, "%s:%zu: %s", path, number, problem);
        token.secret = arena_copy(arena, token.secret);
        *ARENA_PUSH(arena, list->items, list->count) = token;
    }
    return problem || list->count ? problem : arena_printf(arena, "%s holds no token", path);
}

struct text token_list_strongest(const struct token_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].actor.role == ADMIN_ROLE_ADMIN)
            return list->items[i].secret;
    return list->items[0].secret;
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

bool tokens_accept(const struct tokens *tokens, enum access access, struct text token)
{
    return access == ACCESS_OPEN || !tokens->by_access[access].count ||
           find_token(&tokens->by_access[access], token) ||
           (access == ACCESS_METRICS && find_token(&tokens->by_access[ACCESS_ADMIN], token));
}

const struct actor *tokens_find_actor(const struct tokens *tokens, struct text token)
{
    const struct token *found = find_token(&tokens->by_access[ACCESS_ADMIN], token);
    return found ? &found->actor : NULL;
}

struct text bearer_token(struct text authorization)
{
    authorization = text_trim(authorization);
    bool is_bearer = text_take_prefix_folded(&authorization, "bearer") &&
                     text_take_while(&authorization, " \t").size;
    return is_bearer ? authorization : (struct text){0};
}
