/* Unpredictable bytes, cheap enough for every call. Any thread; sodium_init() must have run. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t random_number(void);
