/* Holders, orgs and their keys, as the policy file or the admin API gives them. They name plans
 * and limits by text, so a stored one stays valid across reloads. */
#pragma once

#include "base/map.h"
#include "limit/rate.h"

#define KEY_HASH_BYTES 32

struct override {
    struct text limit;
    struct rate rate;    /* with a capacity of 0 if it gives no burst */
    uint64_t until_ms;   /* 0 for ever */
    struct text overage; /* empty to inherit it */
};

/* If not, it gives only an overage. */
static inline bool override_has_rate(const struct override *override)
{
    return override->rate.period_ms || override->rate.is_unlimited || override->rate.is_concurrent;
}

/* Sorted by limit. */
struct overrides {
    struct override *items;
    size_t count;
};

struct attribute {
    struct text name;
    struct text value;
};

struct api_key {
    struct text hash; /* points to `hash_bytes` */
    unsigned char hash_bytes[KEY_HASH_BYTES];
    struct text id;
    struct text counts_as; /* after a rotation, its successor's id */
    struct text holder;
    struct text holder_and_id;         /* of a stored key; see key_holder_and_id */
    const struct account *file_holder; /* NULL for a stored key */
    /* For a stored key, which spares each call a look-up. NULL while its holder is deleted. */
    _Atomic(const struct account *) stored_holder;
    uint64_t expires_ms; /* 0 for never */
    bool is_disabled;
    bool is_revoked;
    struct attribute *attributes;
    size_t attribute_count;
};

enum account_kind {
    ACCOUNT_HOLDER,
    ACCOUNT_ORG,
    ACCOUNT_KINDS,
};

/* "holder" and "org". */
extern const char *const account_kind_names[ACCOUNT_KINDS];

enum setting {
    SETTING_UNSET,
    SETTING_OFF,
    SETTING_ON,
};

/* What is not given is empty or 0. */
struct account {
    struct text name;
    struct text org;
    struct text plan;
    struct text subscription;
    uint64_t paid_until_ms;
    uint64_t billing_anchor_ms;
    enum setting disabled;
    struct overrides overrides;
    struct api_key *keys;
    size_t key_count;
};

struct accounts {
    struct map by_name[ACCOUNT_KINDS];
    struct map keys; /* by hash */
};

/* The fields of an account that hold one value. Each has the same name in the policy file, in
 * admin.proto, in CSV and, with dashes, as a flag. */
struct account_field {
    const char *name;
    enum field_type {
        FIELD_TEXT,
        FIELD_ORG_NAME, /* only a holder has it */
        FIELD_PLAN_NAME,
        FIELD_END_TIME,   /* a bare date stands for its end */
        FIELD_START_TIME, /* or for its start */
        FIELD_SETTING,
    } type;
    size_t offset; /* in struct account */
    size_t size;
};

#define ACCOUNT_FIELD_COUNT 6
extern const struct account_field account_fields[ACCOUNT_FIELD_COUNT];

static inline bool account_field_is_time(const struct account_field *field)
{
    return field->type == FIELD_END_TIME || field->type == FIELD_START_TIME;
}

/* For one that is a time. Returns what is wrong, or NULL. */
const char *account_time_parse(const struct account_field *field, struct text text,
                               uint64_t *time_ms);

static inline void *account_member(const struct account *account, const struct account_field *field)
{
    return (char *)account + field->offset;
}

/* Empty if it is not given. */
struct text account_field_format(struct arena *arena, const struct account *account,
                                 const struct account_field *field);

/* The holder, a NUL and the id. */
struct text key_holder_and_id(struct arena *arena, struct text holder, struct text id);

static inline bool override_has_lapsed(const struct override *override, uint64_t wall_ms)
{
    return override->until_ms && override->until_ms <= wall_ms;
}

void overrides_sort(struct overrides *overrides);
/* NULL if there is none, or if it has lapsed by `wall_ms`. */
const struct override *overrides_find(const struct overrides *overrides, struct text limit,
                                      uint64_t wall_ms);

/* Reads "sha256:" and 64 hex digits. Returns what is wrong, without repeating the text, or NULL. */
const char *key_hash_parse(struct text text, unsigned char hash[KEY_HASH_BYTES]);
void key_hash_compute(struct text raw_key, unsigned char hash[KEY_HASH_BYTES]);
struct text key_hash_format(struct arena *arena, const unsigned char hash[KEY_HASH_BYTES]);
