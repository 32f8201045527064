/* Edits to the stored accounts: checked against the policy and each other, then written at once. */
#pragma once

#include "manage/registry.h"

enum change_result {
    CHANGE_STAGED,
    CHANGE_DROPPED, /* by as_of; its time may still be staged */
    CHANGE_INVALID,
    CHANGE_NOT_FOUND,
    CHANGE_TAKEN,
    CHANGE_NOT_POSSIBLE,
    CHANGE_NOT_PERMITTED,
};

static inline bool change_has_problem(enum change_result result)
{
    return result != CHANGE_STAGED && result != CHANGE_DROPPED;
}

struct change {
    struct registry *registry;
    const struct policy *policy;
    struct arena *arena;
    uint64_t wall_ms;
    bool is_import;
    /* Of the last edit. */
    const char *problem;
    ProtobufCBinaryData *late_fields;
    size_t n_late_fields;
    bool has_created_holder;

    struct outbox events; /* see manage/audit.h */

    struct write *writes;
    size_t write_count;
    size_t news_count; /* rises with each that differs from what it replaces */
    /* What the writes so far would make. */
    struct map accounts[ACCOUNT_KINDS];
    struct map key_ids;
    struct map key_hashes;
    struct map grants;
    struct map grant_sums; /* by balance */
};

/* Hold the registry's `writing` until the change ends. */
void change_begin(struct change *change, struct registry *registry, struct arena *arena,
                  uint64_t wall_ms);

/* Each stages all that it is asked, or nothing. */
enum change_result change_set_account(struct change *change, enum account_kind kind,
                                      const Account *write);
/* `*made`, unless that is NULL, gets the key as it will be. */
enum change_result change_set_key(struct change *change, const Key *write, Key **made);
enum change_result change_delete_account(struct change *change, enum account_kind kind,
                                         const Account *named);
/* These two repeat a deletion from an export, and so need nothing to be there. */
enum change_result change_repeat_deletion(struct change *change, enum account_kind kind,
                                          const Account *named);
enum change_result change_repeat_key_deletion(struct change *change, const Key *named);
enum change_result change_revoke_key(struct change *change, const Key *named, Key **revoked);
/* `new` has the holder and id of the old key, and its own hash and prefix. */
enum change_result change_rotate_key(struct change *change, const Key *new, uint64_t grace_ms,
                                     Key **made);
/* `*limit` gets the prepaid limit. A repeat stages nothing. */
enum change_result change_grant(struct change *change, const Credit *credit,
                                const struct limit **limit);

/* Either ends it. See registry_write. */
int change_commit(struct change *change);
void change_abandon(struct change *change);

/* For the files that stage edits. */
void change_stage(struct change *change, struct write write);
/* Keeps only the first `count` writes. */
void change_unstage(struct change *change, size_t count);
/* As the writes so far would leave it. */
struct stored_account *change_find_account(const struct change *change, enum account_kind kind,
                                           struct text name);
/* It finds a deleted one too. */
struct stored_key *change_find_key(const struct change *change, struct text hash);
void change_delete_keys(struct change *change, struct text holder);
/* Those that a write with an earlier as_of gave it. */
void change_delete_older_keys(struct change *change, const struct stored_account *holder,
                              uint64_t as_of_ms);
__attribute__((format(printf, 3, 4))) enum change_result
change_refuse(struct change *change, enum change_result result, const char *format, ...);

/* What a stored account names that the policy and the stored orgs do not have, or NULL. */
const char *account_check_names(struct arena *arena, const struct policy *policy,
                                const struct directory *directory, enum account_kind kind,
                                const struct account *account, uint64_t wall_ms);
