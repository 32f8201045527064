/* Deciding without Valkey: on the last known states, and on backlogs in the local store,
 * which keeps them across a restart. For one thread. */
#pragma once

#include "fleet/counters/backlog.h"
#include "fleet/membership/fleet.h"

struct fallback {
    struct fleet *fleet;
    struct store_session *local; /* for its owner to close */
};

struct fallback fallback_open(struct fleet *fleet);

/* Applies the transaction; it is for the caller to call its `done`. */
void fallback_run(struct fallback *fallback, struct transaction *transaction);

/* Whether it has to fall back although Valkey answers: one of its counters has a backlog in a lane
 * that is in grace, or Valkey has yet to get its receipt or remembered answer. */
bool fallback_is_due(const struct fleet *fleet, const struct transaction *transaction);

/* Changes one backlog in place. If there is none, `change` gets a blank one for the last known
 * state, with the cell's terms. It returns whether to keep the backlog. */
typedef bool backlog_change_fn(void *context, struct arena *arena, struct backlog *backlog);
void fallback_change_backlog(struct fallback *fallback, const struct cell *cell,
                             backlog_change_fn *change, void *context);
