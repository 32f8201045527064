/* Unpredictable bytes, cheap enough for every call. Any thread; sodium_init() must have run. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define UUID_BYTES 36

uint64_t random_number(void);
/* A version 4 UUID, with no NUL after it. */
void random_uuid(char uuid[UUID_BYTES]);
