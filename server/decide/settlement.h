/* One Settle's way to its answer. Only its receipt says which counters it needs, so where the store
 * cannot show that at once, it runs twice. */
#pragma once

#include "decide/receipt.h"

typedef Ration__V1__Settlement Settlement;
typedef Ration__V1__Settled Settled;
#define SETTLED_AS(name) RATION__V1__SETTLED__RESULT__##name

struct settlement {
    /* Set by the caller, who zeroes the rest. */
    struct decider *decider;
    struct arena *arena;
    const Settlement *request;
    void (*done)(struct settlement *settlement);
    void *context;
    const struct patience *patience;

    /* The result: one of these. */
    const char *problem; /* it is malformed */
    const char *failure; /* it may be sent again */
    Settled reply;
    uint64_t wall_ms;

    const struct policy *policy;
    struct counter_key key;
    struct receipt known;  /* with no lifetime until it has been seen */
    struct match *matches; /* of the entries that it has a say in */
    size_t match_count;
    struct transaction transaction;
    bool has_counters;
    /* If it is late: */
    struct text seen;
    uint64_t closed_until_ms;
    bool has_lapsed;
    struct settlement *next; /* among those that are to run again */
};

static inline bool settlement_closes(const Settlement *request)
{
    return !request->keep_open && !request->release;
}

/* Calls `done`, at once or once the store has run it. */
void settlement_start(struct settlement *settlement);

/* In place of that, for one that was deferred when its receipt was `seen` so. It may run again
 * until `until_ms` in steady time, so a receipt that it closes stays known for that long. */
void settlement_start_late(struct settlement *settlement, const struct counter_key *key,
                           struct text seen, uint64_t until_ms);

/* Submits those that are to run again, or with no session fails them. Returns whether there were
 * any. */
bool settlements_resume(struct decider *decider);
