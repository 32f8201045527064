/* Whether Valkey would evict the fleet's keys when its memory is full. */
#pragma once

#include "valkey/blocking.h"

struct eviction {
    bool is_unknown;   /* a node would not say */
    char problem[200]; /* empty if no node is known to */
};

struct eviction eviction_check(struct blocking *valkey);
