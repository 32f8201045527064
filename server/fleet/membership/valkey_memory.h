/* How full Valkey is, and whether it would evict the fleet's keys. */
#pragma once

#include "valkey/blocking.h"

struct valkey_memory {
    bool is_unknown;   /* a node would not say */
    char problem[200]; /* empty if no node is known to evict */
    /* Of the fullest node. If none has a cap, that is 0, and it is the largest. */
    uint64_t used_bytes;
    uint64_t max_bytes;
};

struct valkey_memory valkey_memory_check(struct blocking *valkey);
