/* Stored accounts and keys in memory, and their message form. Each is one block of the heap, and
 * what deciding threads read of it never changes. */
#pragma once

#include "policy/account.h"
#include "wire/admin.h"

#include <sys/queue.h>

struct stamp {
    uint64_t row;
    uint32_t mark;      /* for whoever merges copies */
    uint32_t deletions; /* of its name, up to and with this record */
};

/* With no holder, it is what is left of a deleted key. */
struct stored_key {
    struct api_key key;
    struct text extras; /* see stored_account */
    struct stamp stamp;
    LIST_ENTRY(stored_key) link;
};

struct stored_account {
    struct account account;
    struct stamp stamp;
    uint64_t as_of_ms; /* the latest */
    /* An encoded message of what no decision reads: each field's as_of, and the fields of a later
     * version, which this one has to keep. */
    struct text extras;
    bool is_deleted;
    LIST_HEAD(, stored_key) keys;
};

/* It never changes. */
struct stored_grant {
    struct text name; /* its account's kind in a byte, that one's name, a NUL, and its id */
    struct stamp stamp;
    uint64_t limit_identity;
    int64_t amount;
    uint16_t account_bytes;
    uint16_t limit_bytes; /* its limit's stored name follows its own */
};

static inline enum account_kind grant_kind(const struct stored_grant *grant)
{
    return (enum account_kind)grant->name.data[0];
}

static inline struct text grant_account(const struct stored_grant *grant)
{
    return (struct text){grant->name.data + 1, grant->account_bytes};
}

/* These check form, not whether the names are declared. They return NULL and set `*problem`. */
struct stored_account *stored_account_create(struct arena *scratch, const Account *message,
                                             const char **problem);
struct stored_key *stored_key_create(struct arena *scratch, const Key *message,
                                     const char **problem);
struct stored_grant *stored_grant_create(struct arena *scratch, const Credit *message,
                                         const char **problem);

/* NULL if the hash is wrong. */
struct stored_key *stored_key_create_deleted(const Key *message);

/* An empty text gives 0. Returns what is wrong, or NULL. */
const char *optional_time_parse(struct arena *arena, const char *field, ProtobufCBinaryData text,
                                uint64_t *time_ms);

/* These borrow from what they describe. An account comes without its keys. */
Account *account_describe(struct arena *arena, const struct account *account);
Account *stored_account_describe(struct arena *arena, const struct stored_account *stored);
Key *key_describe(struct arena *arena, const struct api_key *key);
Key *stored_key_describe(struct arena *arena, const struct stored_key *stored);
Credit *stored_grant_describe(struct arena *arena, const struct stored_grant *stored);

/* Such as "600/minute, burst 50". It says if the override has lapsed by `wall_ms`. */
struct text override_summarise(struct arena *arena, const struct override *override,
                               uint64_t wall_ms);
