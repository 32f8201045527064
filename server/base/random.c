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

static char *put_hex(char *out, uint64_t bits, int digits)
{
#pragma GCC unroll 12
    for (int i = 0; i < digits; i++, bits >>= 4)
        *out++ = "0123456789abcdef"[bits & 15];
    return out;
}

void random_uuid(char uuid[UUID_BYTES])
{
    uint64_t high = random_number();
    uint64_t low = random_number();
    uuid[8] = uuid[13] = uuid[18] = uuid[23] = '-';
    uuid[14] = '4';
    uuid[19] = "89ab"[high >> 62];
    put_hex(uuid, high, 8);
    put_hex(uuid + 9, high >> 32, 4);
    put_hex(uuid + 15, high >> 48, 3);
    put_hex(uuid + 20, low, 3);
    put_hex(uuid + 24, low >> 12, 12);
}
