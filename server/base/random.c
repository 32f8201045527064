#include "base/random.h"

#include "base/memory.h"

#include <sodium.h>

uint64_t random_number(void)
{
    static _Thread_local uint64_t pool[1024];
    static _Thread_local size_t left;
    if (left == 0) {
        unsigned char seed[randombytes_SEEDBYTES];
        randombytes_buf(seed, sizeof seed);
        randombytes_buf_deterministic(pool, sizeof pool, seed);
        left = COUNT_OF(pool);
    }
    return pool[--left];
}
