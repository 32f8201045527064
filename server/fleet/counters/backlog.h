/* What one counter has spent on this replica's own word, to be charged in Valkey later. Pure.
 *
 * A backlog is two states of the counter. `view` is what calls are decided on; it is charged each
 * cost once for every replica, which leaves each replica its share. `base` is the same without what
 * is still owed. Both refill by the counter's own algorithm, so what has left the window is not
 * owed.
 */
#pragma once

#include "fleet/counters/slot.h"

struct backlog {
    const struct algorithm *algorithm; /* NULL for bytes that are to be stored as they are */
    struct rate rate;
    unsigned replica_count;
    struct state base;
    struct state view;
    struct instant changed;
    uint64_t short_since_ms; /* when Valkey first had less spent than it is to give back, or 0 */
    uint64_t payment_number; /* of its next payment; 0 if those leave no mark. See mark.h */
    /* How it stood when that payment was made up. Zeroed, none may have been sent. */
    struct sent_backlog {
        unsigned replica_count;
        struct state base;
        struct state view;
    } sent;
    struct text deferred; /* a receipt's Settles, which it owes in place of `view` */
};

/* If not, it owes the very difference between its states. */
static inline bool backlog_is_amount(const struct backlog *backlog)
{
    return backlog->algorithm && !backlog->algorithm->merge;
}

/* The time to read it at. If the clock has been set back since, its states would seem to have been
 * spent more. */
static inline struct instant backlog_time(const struct backlog *backlog, struct instant now)
{
    return backlog->changed.steady_ms > now.steady_ms ? backlog->changed : now;
}

/* What its next payment covers. */
static inline struct backlog backlog_as_sent(struct backlog backlog)
{
    if (backlog.sent.replica_count) {
        backlog.replica_count = backlog.sent.replica_count;
        backlog.base = backlog.sent.base;
        backlog.view = backlog.sent.view;
    }
    return backlog;
}

/* How long it keeps deferred Settles, in steady time. */
uint64_t backlog_deferred_until_ms(const struct backlog *backlog);

/* False if the bytes are no backlog. */
bool backlog_read(struct arena *arena, struct text bytes, struct backlog *backlog);
/* `local` is the same moment as `now`, on the clock of the store that keeps it. */
struct edit backlog_write(struct arena *arena, const struct backlog *backlog, struct instant now,
                          struct instant local);

/* What to charge, or if negative to give back. What is no amount counts as 1. */
int64_t backlog_owed(struct arena *arena, const struct backlog *backlog, struct instant now);
/* For a fixed window: what `known`, a state that Valkey has had, has spent with what is owed on
 * top. */
uint64_t backlog_known_used(struct arena *arena, const struct backlog *backlog, struct state known,
                            struct instant now);
/* Owes a refund that `view` had no room for. `cost` counts once for every replica. */
void backlog_add_refund(struct arena *arena, struct backlog *backlog, uint64_t cost,
                        struct instant now);
/* Notes that Valkey was charged `amount` at the time `then`. */
void backlog_credit(struct arena *arena, struct backlog *backlog, int64_t amount,
                    struct instant then);
/* The same for totals and slots, whose charges are no one amount. */
void backlog_credit_change(struct arena *arena, struct backlog *backlog, struct state before,
                           struct state after, struct instant then);
/* The same for a slot that no caller was told of. */
void backlog_credit_slot(struct arena *arena, struct backlog *backlog, struct slot slot,
                         struct instant then);
/* Adds a slot that was taken in Valkey after the backlog began, if `known` has it. */
void backlog_learn_slot(struct arena *arena, struct backlog *backlog, struct state known,
                        uint64_t id, struct instant now);

/* Keeps what it owes, for another number of replicas. */
void backlog_rescale(struct arena *arena, struct backlog *backlog, unsigned replica_count,
                     struct instant now);

/* The edit that charges `amount` to a state of the backlog's counter, or gives it back. */
struct edit backlog_pay(struct arena *arena, const struct backlog *backlog, struct state state,
                        int64_t amount, struct instant now);
/* For such an edit: whether it was to give back more than the state had spent. It then gives back
 * only that. */
bool backlog_falls_short(struct arena *arena, const struct backlog *backlog, struct state state,
                         int64_t amount, struct instant now, struct edit *edit);
