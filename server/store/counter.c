#include "store/counter.h"

const struct class_traits class_traits[COUNTER_CLASSES] = {
    [COUNTER_SHARED] = {"shared", ROLE_COUNTER, AREA_COUNTERS, 0},
    [COUNTER_HOLDER] = {"holder", ROLE_COUNTER, AREA_COUNTERS, 10},
    [COUNTER_STRANGER] = {"stranger", ROLE_COUNTER, AREA_COUNTERS, 2},
    [COUNTER_ANSWER] = {"answer", ROLE_ANSWER, AREA_COUNTERS, 4},
    [COUNTER_RECORD] = {"record", ROLE_RECORD, AREA_RECORDS, 0},
    [COUNTER_EVENT] = {"event", ROLE_EVENT, AREA_EVENTS, 0},
};
