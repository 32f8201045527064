/* One call's way to its answer: resolve it to counters, apply the arithmetic, render the response.
 * No socket, clock or database. */
#pragma once

#include "decide/action.h"
#include "decide/caller.h"
#include "store/store.h"

#define NO_ROOM_TO_RECORD "memory is short, and there is no room to record this caller's use"

/* What one thread decides with. */
struct decider {
    const struct directory *directory;
    struct store_session *session;
    struct buffer subject; /* scratch for what names a counter */
    /* See decide/lookahead.h. */
    struct decision *waiting[STORE_QUEUE_LENGTH];
    size_t waiting_count;
    struct settlement *resumed; /* see decide/settlement.h */
    bool keeps_no_history;      /* no totals and no events, since nobody would archive them */
};

/* From the mildest up. */
enum verdict {
    VERDICT_FITS,
    VERDICT_WAIT,
    VERDICT_TOO_LARGE,
    VERDICT_OUT_OF_CREDIT,
    VERDICT_FORBIDDEN,
};

/* A limit that applies to the call. */
struct match {
    const struct limit *limit;
    const struct route_hit *hit; /* the entry of `routes` that matched, if it has any */
    struct numbers numbers;
    struct rate rate;
    uint64_t cost;
    struct meter *meter; /* NULL for a plain limit; see decide/meter.h */

    /* Its own counter, then any that it may have to share; see decide/cells.h. */
    struct cell *cells;
    size_t cell_count;
    enum sharing due_sharing; /* if it has no counter yet */
    enum sharing sharing;
    struct cell *cell; /* the one that it counts on */
    bool inherits;
    bool is_open;    /* its budget is */
    bool is_settled; /* it is made from a receipt */

    enum verdict verdict;
    uint64_t wait_ms;
    int64_t spent; /* its cost if the call was charged, and less than 0 if it was given back */
    struct budget budget;
    LimitState state;
};

struct decision {
    struct decider *decider;
    struct arena *arena;
    const Call *call;
    enum action action;
    /* Set by the caller. */
    void (*done)(struct decision *decision);
    void *context;
    const struct patience *patience;
    const struct trace_parent *trace; /* may be NULL */
    struct text client_id; /* if it has one, that and its number are its idempotency key */
    uint64_t sequence;
    bool has_many_values;    /* a repeated attribute has all its values, not just the last */
    bool is_shed;            /* the store is overloaded, so it is to fail at once */
    bool is_descriptor;      /* its holder is none, but the name of one of Envoy's descriptors */
    bool is_preflight;       /* a browser's, which is let in wherever it goes */
    uint32_t refusal_status; /* if not 0, the gateway gives every refusal this status */

    const struct policy *policy;
    struct caller caller;
    struct text host; /* as the policy lists it; else empty */
    struct route_hits hits;
    bool is_let_in;
    Outcome gate_outcome; /* UNSPECIFIED if it passed */
    const char *gate_reason;
    struct match *matches; /* in the policy's order */
    size_t match_count;
    size_t unlimited_count; /* of recorded limits, whose matches follow those */
    size_t match_room;
    bool has_meters;
    struct transaction transaction;
    struct cell
        *answer; /* for its idempotency key, so that remembering is atomic with the charge */
    bool has_room_for_answer;
    struct cell *receipt; /* if it gets one when it is allowed */
    uint64_t receipt_lifetime_ms;

    /* The result. It borrows from the call, the policy and the directory. */
    Decision reply;
    const struct match *refuser; /* the enforced limit that decided a refusal */
    const char *problem;         /* if the outcome is INVALID_CALL */
    const char *failure; /* if the store did not decide it; the outcome is then UNAVAILABLE */
    bool is_repeat;      /* the answer was remembered, and nothing changed */
    bool is_rendered;
    bool is_degraded;
    bool ignores_request_id;               /* as the first call had none */
    struct text request_id;                /* if the response has one */
    const struct counter_key *receipt_key; /* if it has a receipt */
    struct instant now;
};

static inline const struct action_traits *decision_traits(const struct decision *decision)
{
    return &action_traits[decision->action];
}

void decider_free(struct decider *decider);
/* Sends every started call on to the store, and flushes that. */
void decider_flush(struct decider *decider);

/* In `arena`. The call must last as long. */
struct decision *decision_new(struct decider *decider, struct arena *arena, const Call *call,
                              enum action action);

/* Calls `done` once the store has run it. With a `problem`, for a request that could not even be
 * read, it answers INVALID_CALL. */
void decision_start(struct decision *decision, const char *problem);

/* In place of decision_start, for one whose caller has been filled in, and whose only match has
 * been found elsewhere and has its cells. */
void decision_start_matched(struct decision *decision, struct match *match);

/* How much deciding it would take, as counted against MAX_REQUEST_WORK. It leaves no trace. */
size_t call_work(struct decider *decider, const Call *call);
/* No less than that, for any call. */
size_t policy_most_work(const struct policy *policy);

/* The first step alone: checks the call, and finds its caller, its routes and the gate's answer.
 * False if there is a problem. */
bool decision_prepare(struct decision *decision);
