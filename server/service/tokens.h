/* Bearer tokens, and who may come in. */
#pragma once

#include "base/buffer.h"

enum access {
    ACCESS_GATEWAY,
    ACCESS_ADMIN,
    ACCESS_METRICS, /* an admin token will do too */
    ACCESS_OPEN,
    ACCESS_TRUSTED, /* as a gateway, or from a trusted address; the handler says for what */
};

/* What an admin token may do. Zeroed, a method needs the role that may do everything. */
enum admin_role {
    ADMIN_ROLE_ADMIN,
    ADMIN_ROLE_READ,
    ADMIN_ROLE_SUPPORT,
    ADMIN_ROLE_BILLING,
    ADMIN_ROLES,
};

extern const char *const admin_role_names[ADMIN_ROLES];

static inline bool admin_role_has(enum admin_role role, enum admin_role needed)
{
    return role == ADMIN_ROLE_ADMIN || role == needed || needed == ADMIN_ROLE_READ;
}

/* Who holds a token. */
struct actor {
    enum admin_role role;
    struct text name; /* its role's, if it has none */
};

struct token {
    struct text secret;
    struct actor actor;
};

/* It never changes once loaded. A kind with no tokens lets everyone in. */
struct tokens {
    struct arena arena;
    struct token_list {
        struct token *items;
        size_t count;
    } by_access[ACCESS_OPEN];
};

/* One token a line, with a role and a name if it `has_roles`; blank lines and # comments are
 * skipped. Returns what is wrong, without repeating a token, or NULL. */
const char *token_list_read(struct arena *arena, const char *path, bool has_roles,
                            struct token_list *list);

/* The first with the role admin, or else the first. */
struct text token_list_strongest(const struct token_list *list);

/* Writes a random token to the file unless it exists. Returns 0 or an errno value. */
int token_file_ensure(const char *path);

/* Takes the same time whichever bytes differ. */
bool tokens_accept(const struct tokens *tokens, enum access access, struct text token);
/* That of an admin token; NULL if it is none. */
const struct actor *tokens_find_actor(const struct tokens *tokens, struct text token);

/* The token in the value of an Authorization header, or nothing. */
struct text bearer_token(struct text authorization);

#define TOKEN_BYTES 32
/* Random, in base64url. */
struct text token_generate(struct arena *arena);
