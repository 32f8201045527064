/* One thread's counts for the metrics. It alone writes them; any thread may read. */
#pragma once

#include "decide/decision.h"

enum event {
    EVENT_UNKNOWN_PLAN,
    EVENT_UNKNOWN_UNIT,
    EVENT_UNMATCHED_SETTLEMENT,
    EVENT_OVERFLOW,
    EVENT_REPEAT,
    EVENT_ANSWER_NOT_KEPT,
    EVENT_ACCESS_DENIED,
    EVENT_CONNECTION_SHED,
    EVENT_DEGRADED,
    EVENT_SHED,
    EVENT_CANCELLED,
    EVENT_SETTLED,
    EVENT_ALREADY_SETTLED,
    EVENT_UNKNOWN_RECEIPT,
    EVENT_BAN,
    EVENT_NOT_RECORDED,
    EVENT_COUNT,
};

enum protocol {
    PROTOCOL_GRPC,
    PROTOCOL_HTTP,
    PROTOCOL_COUNT,
};

/* What became of a consumed call, as one limit saw it. */
enum limit_result {
    LIMIT_ALLOWED,
    LIMIT_REFUSED,
    LIMIT_SHADOW_REFUSED,
    LIMIT_REFUSED_ELSEWHERE,
    LIMIT_RESULTS,
};

#define LATENCY_BUCKETS 12
extern const uint64_t latency_bounds_ns[LATENCY_BUCKETS - 1];

/* The counts of one plan or, if it has a limit, of one limit under one plan. */
struct series {
    struct text key;
    struct text plan;
    struct text limit;
    uint64_t limit_identity;
    _Atomic uint64_t outcomes[ACTION_COUNT][OUTCOME_COUNT];
    _Atomic uint64_t results[LIMIT_RESULTS];
};

/* Zeroed, it is ready. */
struct tally {
    struct arena arena;
    struct map series;
    struct series *recent[256];
    _Atomic uint64_t events[EVENT_COUNT];
    struct histogram {
        _Atomic uint64_t buckets[LATENCY_BUCKETS];
        _Atomic uint64_t sum_ns;
    } latency[PROTOCOL_COUNT];
};

void tally_free(struct tally *tally);

void tally_event(struct tally *tally, enum event event);
void tally_events(struct tally *tally, enum event event, uint64_t count);
/* These two also log what an operator should fix. */
void tally_unit(struct tally *tally, const struct policy *policy, struct text unit);
void tally_decision(struct tally *tally, const struct decision *decision);
void tally_latency(struct tally *tally, enum protocol protocol, uint64_t latency_ns,
                   uint64_t calls);
