/* A counter as the stores see it: bytes with an expiry, and a change to them. */
#pragma once

#include "base/arena.h"

#define EXPIRY_BYTES 6
#define LAST_EXPIRY_MS ((1ULL << 8 * EXPIRY_BYTES) - 1)

/* Zeroed, it is a counter that does not exist. */
struct state {
    struct text bytes;
    uint64_t expires_ms; /* steady time; from then on, as good as absent */
};

static inline struct state state_at(struct state state, uint64_t steady_ms)
{
    return state.expires_ms > steady_ms ? state : (struct state){0};
}

static inline bool state_equal(struct state a, struct state b)
{
    return a.expires_ms == b.expires_ms && text_equal(a.bytes, b.bytes);
}

/* The new state is the first `kept` bytes of the old one, then `tail`. So a sliding window that
 * gains one entry writes only that entry to the journal. An empty result removes the counter. */
struct edit {
    bool is_made;
    size_t kept;
    struct text tail;
    uint64_t expires_ms;
};

/* A copy with the edit made. */
struct state state_edited(struct arena *arena, struct state state, const struct edit *edit);
