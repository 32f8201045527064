/* How full Valkey is, and whether it would evict the fleet's keys. */
#pragma once

#include "valkey/blocking.h"

struct valkey_memory {
    bool is_unknown;   /* a node would not say */
    char problem[200]; /* empty if no node is known to evict */
    /* Of the fullest node; 0 if none has a cap. */
    uint64_t used_bytes;
    uint64_t max_bytes;
};

struct valkey_memory valkey_memory_check(struct blocking *valkey);
