/* One thread's way to the counters in Valkey. It takes batches, one at a time, until each
 * transaction is committed or has waited too long and is decided from a guess. */
#pragma once

#include "fleet/membership/fleet.h"

struct fleet_session;

/* Transactions are done on the loop, which calls `on_answers` after each run of them. It runs the
 * loop until it has connected, or failed to. */
struct fleet_session *fleet_session_open(struct fleet *fleet, uv_loop_t *loop,
                                         void (*on_answers)(void *context), void *context);
/* For a thread that may wait: all transactions are done by the next flush. */
struct fleet_session *fleet_session_open_blocking(struct fleet *fleet);
/* What is still waiting is done from a guess. The loop has to run once more. */
void fleet_session_close(struct fleet_session *session);

struct store_delegate *fleet_session_delegate(struct fleet_session *session);

/* Whether all that was submitted before a mark is done. */
uint64_t fleet_session_mark(const struct fleet_session *session);
bool fleet_session_has_passed(const struct fleet_session *session, uint64_t mark);
