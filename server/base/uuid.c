#include "base/uuid.h"

static char *put_hex(char *out, uint64_t bits, int digits)
{
#pragma GCC unroll 12
    for (int i = 0; i < digits; i++, bits >>= 4)
        *out++ = "0123456789abcdef"[bits & 15];
    return out;
}

void uuid_write(char uuid[UUID_BYTES], uint64_t high, uint64_t low)
{
    uuid[8] = uuid[13] = uuid[18] = uuid[23] = '-';
    uuid[14] = '4';
    uuid[19] = "89ab"[high >> 62];
    put_hex(uuid, high, 8);
    put_hex(uuid + 9, high >> 32, 4);
    put_hex(uuid + 15, high >> 48, 3);
    put_hex(uuid + 20, low, 3);
    put_hex(uuid + 24, low >> 12, 12);
}
