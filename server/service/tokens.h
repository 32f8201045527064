/* Bearer tokens, and who may come in. */
#pragma once

#include "base/buffer.h"

enum access {
    ACCESS_GATEWAY,
    ACCESS_ADMIN,
    ACCESS_METRICS, /* an admin token will do too */
    ACCESS_OPEN,
};

/* It never changes once loaded. A kind with no tokens lets everyone in. */
struct tokens {
    struct arena arena;
    struct token_list {
        struct text *items;
        size_t count;
    } by_access[ACCESS_OPEN];
};

/* One token a line; blank lines and # comments are skipped. Returns what is wrong, without
 * repeating a token, or NULL. */
const char *token_list_read(struct arena *arena, const char *path, struct token_list *list);

/* Writes a random token to the file unless it exists. Returns 0 or an errno value. */
int token_file_ensure(const char *path);

/* Takes the same time whichever bytes differ. */
bool tokens_accept(const struct tokens *tokens, enum access access, struct text token);

/* The token in the value of an Authorization header, or nothing. */
struct text bearer_token(struct text authorization);

#define TOKEN_BYTES 32
/* Random, in base64url. */
struct text token_generate(struct arena *arena);
