/* Who calls. */
#pragma once

#include "decide/terms.h"

struct caller {
    enum caller_kind kind;
    struct text holder;
    struct text key_id;
    struct text org;
    struct text owner; /* if not the holder, who answers for its counters' memory */
    struct terms terms;
    const struct api_key
        *ended_key; /* the invalid one that it gave, if that has expired or is revoked */
    bool has_ip;
    struct address ip;
    /* Set beforehand, for a call that stands for an earlier one: its key is found by its id too,
     * and counts even if it has been revoked or has expired since. */
    bool is_past;
    bool has_key_hash;
    unsigned char key_hash[KEY_HASH_BYTES];
};

/* Of the call's API key. It is computed once. */
struct text caller_key_hash(struct caller *caller, const Call *call);

/* Fills in a zeroed caller, all but its address. */
void caller_identify(struct caller *caller, struct arena *arena, const Call *call,
                     const struct directory *directory, const struct policy *policy,
                     uint64_t wall_ms);

/* The id under which limits per key count it. */
static inline struct text caller_counted_key(const struct caller *caller)
{
    return caller->terms.key && caller->terms.key->counts_as.size ? caller->terms.key->counts_as
                                                                  : caller->key_id;
}

/* A key's own attributes beat the call's. */
struct text caller_attribute(const struct caller *caller, const Call *call, struct text name);
