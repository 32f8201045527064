#pragma once

#include <stdint.h>

#define UUID_BYTES 36

/* A version 4 UUID from unpredictable bits, with no NUL after it. */
void uuid_write(char uuid[UUID_BYTES], uint64_t high, uint64_t low);
