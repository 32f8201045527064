/* What this process may use, within its container's limits. */
#pragma once

#include <stdint.h>

uint64_t machine_cpu_count(void);
uint64_t machine_memory_bytes(void);
