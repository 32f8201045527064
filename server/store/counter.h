/* What names a counter, and whose memory it takes. */
#pragma once

#include <stdint.h>

/* 96 bits of a keyed hash. Among 100 million counters, the odds of any collision are 1 in 10^13. */
struct counter_key {
    uint8_t bytes[12];
};

/* Stored in the journal. Each class has its own share of memory, so none can crowd out another. */
enum counter_class {
    COUNTER_SHARED, /* the policy bounds their number, so there is always room */
    COUNTER_HOLDER,
    COUNTER_STRANGER,
    COUNTER_ANSWER, /* remembered for an idempotency key */
    COUNTER_CLASSES,
};
