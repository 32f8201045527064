/* A fast hash for tables and checksums. Counters are named by SipHash instead. */
#pragma once

#include "base/text.h"

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

static inline uint64_t hash_text(struct text text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text.data, text.size, seed);
}
