/* What names a stored value, what it is for, and whose memory it takes. */
#pragma once

#include <stdint.h>

/* 96 bits of a keyed hash. Among 100 million counters, the odds of any collision are 1 in 10^13. */
struct counter_key {
    uint8_t bytes[12];
};

/* What a cell is for. */
enum cell_role {
    ROLE_COUNTER, /* an algorithm's state */
    ROLE_ANSWER,  /* remembered for an idempotency key, and written once */
    ROLE_RECORD,  /* has a name, and lasts until it is removed; see store/named_record.h */
    ROLE_EVENT,   /* made by transaction_add_event, and waits to be listed and removed */
};

/* Each is kept apart, so that it can be listed without reading the others. */
enum store_area {
    AREA_COUNTERS,
    AREA_RECORDS,
    AREA_EVENTS,
    AREA_COUNT,
};

/* Each has its own share of memory, so none can crowd out another. The values are stored: add new
 * ones at the end, up to 16 in all. */
enum counter_class {
    COUNTER_SHARED, /* the policy bounds their number */
    COUNTER_HOLDER,
    COUNTER_STRANGER,
    COUNTER_ANSWER,
    COUNTER_RECORD,
    COUNTER_EVENT,
    COUNTER_CLASSES,
};

struct class_traits {
    const char *name; /* in metrics */
    enum cell_role role;
    enum store_area area;
    unsigned sixteenths; /* of the cap on memory; with none, there is always room */
};

extern const struct class_traits class_traits[COUNTER_CLASSES];
