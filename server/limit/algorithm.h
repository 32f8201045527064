/* The one interface of the rate-limiting algorithms. They are pure functions of a state, numbers
 * and a time: no clock, lock or heap. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"
#include "limit/calendar.h"
#include "limit/state.h"

/* Debts stop here, far above any limit. */
#define MAX_USED ((1ULL << 56) - 1)

static inline uint64_t amount_times(uint64_t amount, unsigned factor)
{
    uint128_t product = (uint128_t)amount * factor;
    return product < MAX_USED ? (uint64_t)product : MAX_USED;
}

/* An amount in units of 1/period_ms of a token, which shrinks by `count` each millisecond. */
struct drain {
    uint128_t amount;
    uint64_t count;
    uint64_t period_ms;
};

struct bucket {
    struct drain spent;
    struct drain aside;
};

/* What has been granted to a balance. Of two accounts of it, that with more grants is the later. */
struct credit {
    uint64_t grant_count;
    int64_t granted;
};

struct balance {
    struct credit credit;
    uint64_t unseen; /* spent since anybody compared it with its thresholds */
};

/* One counter, opened at one instant for at most one charge or refund. */
struct budget {
    /* Given by the caller. See algorithm_takes. */
    const struct rate *rate;
    struct instant now;
    struct state state;
    bool is_cramped;     /* memory is short: count conservatively rather than grow the state */
    struct arena *arena; /* holds the tail of the edit */
    struct edit *edit;   /* gets the change, if there is one */
    uint64_t slot_id;    /* whose slot is taken or given back */
    bool may_hold_slot;  /* an earlier try may have taken it */
    bool keeps_window;   /* the rate is an earlier call's, and its anchor may be out of date */
    bool is_anchored;

    /* Kept up to date by the algorithm. */
    uint64_t used;       /* rounded up; above the capacity in a debt */
    uint64_t set_aside;  /* spent beside that, under a larger capacity */
    uint64_t reset_ms;   /* until it is whole, or until a fixed window ends */
    uint64_t unrefunded; /* of a refund to a fixed window or a balance, what it had not spent */
    uint64_t window_ms;  /* the window's length, or a bucket's time to refill from empty */
    union {
        struct bucket bucket;   /* token bucket */
        struct span window;     /* fixed window */
        size_t first_live;      /* sliding window, and slots */
        struct balance balance; /* prepaid; its `used` is all that was ever spent */
    };
};

struct algorithm {
    const char *name;
    bool is_window;
    /* May make an edit of its own, which is to be stored even if the call is refused. */
    void (*open)(struct budget *budget);
    /* Milliseconds until no more than `used` is in use, rounded up. `used < budget->used`. */
    uint64_t (*wait_ms)(const struct budget *budget, uint64_t used);
    /* May leave a debt. `cost` is 1 to MAX_USED. */
    void (*charge)(struct budget *budget, uint64_t cost);
    /* Gives back nothing if the charge, made `age_ms` ago, has left the window. */
    void (*refund)(struct budget *budget, uint64_t cost, uint64_t age_ms);
    /* Only where a state depends on its rate: sets the one that it was last changed under. */
    void (*last_rate)(struct state state, struct rate *rate);
    /* Only where charges have names, and so cannot be made up for by an amount: makes in the
     * budget's state the changes that led from `before` to `after`, each `weight` times. */
    void (*merge)(struct budget *budget, struct state before, struct state after, unsigned weight);
};

extern const struct algorithm token_bucket;
extern const struct algorithm fixed_window;
extern const struct algorithm sliding_window;

extern const struct algorithm concurrency;
extern const struct algorithm prepaid;
/* It only merges; see limit/totals.h. */
extern const struct algorithm recorded_totals;

/* Whether it can be opened with this rate. */
static inline bool algorithm_takes(const struct algorithm *algorithm, const struct rate *rate)
{
    return rate->count || algorithm == &fixed_window || algorithm == &prepaid ||
           algorithm == &recorded_totals;
}

/* Starts the time of the budget's slot again, if it still has one. */
void concurrency_renew(struct budget *budget);

static inline int64_t prepaid_balance(const struct budget *budget)
{
    return budget->balance.credit.granted - (int64_t)budget->used;
}

/* For a change to the budget's `balance`. */
void prepaid_save(struct budget *budget);

#define SLOT_ID_BYTES 6
#define ALGORITHM_COUNT 6
/* A replica stores places in this list: add new ones at the end. */
extern const struct algorithm *const algorithms[ALGORITHM_COUNT];
