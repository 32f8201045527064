#include "store/counter.h"

const struct pool_traits pool_traits[POOL_COUNT] = {
    [POOL_SHARED] = {"shared", 0, false},
    [POOL_HOLDER] = {"holder", 10, false},
    [POOL_STRANGER] = {"stranger", 2, false},
    [POOL_RECEIPT] = {"receipt", 4, true},
    [POOL_CLOSED_RECEIPT] = {"closed_receipt", 1, true},
    [POOL_OVERFLOW] = {"overflow", 1, false},
    [POOL_ANSWER] = {"answer", 2, false},
    [POOL_CORRECTION] = {"correction", 1, false},
    [POOL_BRIEF_ANSWER] = {"brief_answer", 8, true},
    [POOL_BRIEF_CORRECTION] = {"brief_correction", 2, false},
    [POOL_RECORD] = {"record", 0, false},
    [POOL_EVENT] = {"event", 0, false},
};

const struct class_traits class_traits[COUNTER_CLASSES] = {
    [COUNTER_SHARED] = {ROLE_COUNTER, AREA_COUNTERS, POOL_SHARED, false},
    [COUNTER_HOLDER] = {ROLE_COUNTER, AREA_COUNTERS, POOL_HOLDER, false},
    [COUNTER_STRANGER] = {ROLE_COUNTER, AREA_COUNTERS, POOL_STRANGER, false},
    [COUNTER_ANSWER] = {ROLE_ANSWER, AREA_COUNTERS, POOL_ANSWER, false},
    [COUNTER_RECORD] = {ROLE_RECORD, AREA_RECORDS, POOL_RECORD, false},
    [COUNTER_EVENT] = {ROLE_EVENT, AREA_EVENTS, POOL_EVENT, false},
    [COUNTER_HOLDERS_VALUE] = {ROLE_COUNTER, AREA_COUNTERS, POOL_HOLDER, true},
    [COUNTER_NETWORKS_VALUE] = {ROLE_COUNTER, AREA_COUNTERS, POOL_STRANGER, true},
    [COUNTER_OVERFLOW] = {ROLE_COUNTER, AREA_COUNTERS, POOL_OVERFLOW, true},
    [COUNTER_CORRECTION] = {ROLE_ANSWER, AREA_COUNTERS, POOL_CORRECTION, false},
    [COUNTER_BRIEF_ANSWER] = {ROLE_ANSWER, AREA_BRIEF, POOL_BRIEF_ANSWER, false},
    [COUNTER_BRIEF_CORRECTION] = {ROLE_ANSWER, AREA_BRIEF, POOL_BRIEF_CORRECTION, false},
    [COUNTER_HOLDERS_RECEIPT] = {ROLE_RECEIPT, AREA_COUNTERS, POOL_RECEIPT, true},
    [COUNTER_STRANGERS_RECEIPT] = {ROLE_RECEIPT, AREA_COUNTERS, POOL_STRANGER, true},
    [COUNTER_CLOSED_RECEIPT] = {ROLE_RECEIPT, AREA_COUNTERS, POOL_CLOSED_RECEIPT, false},
};
