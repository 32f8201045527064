/* A counter as the stores see it: bytes with an expiry, and a change to them. */
#pragma once

#include "base/text.h"

/* Expiries are stored in 48 bits. */
#define LAST_EXPIRY_MS ((1ULL << 48) - 1)

/* Zeroed, it is a counter that does not exist. */
struct state {
    struct text bytes;
    uint64_t expires_ms; /* steady time; from then on, as good as absent */
};

/* The new state is the first `kept` bytes of the old one, then `tail`. So a sliding window that
 * gains one entry writes only that entry to the journal. An empty result removes the counter. */
struct edit {
    bool is_made;
    size_t kept;
    struct text tail;
    uint64_t expires_ms;
};
