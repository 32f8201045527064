/* Charges in Valkey what is on this replica's backlogs, and hands in the events that go with them.
 * For one thread, which may wait. */
#pragma once

#include "directory/directory.h"
#include "fleet/counters/fallback.h"
#include "fleet/counters/session.h"

struct reconciler {
    struct fallback fallback;
    struct store_session *shared;
};

void reconciler_open(struct reconciler *reconciler, struct fleet *fleet);
void reconciler_close(struct reconciler *reconciler);

/* One pass over the backlogs. The caller has pinned the directory. */
void reconciler_run(struct reconciler *reconciler, const struct directory *directory);

/* Puts a single server's counters into Valkey, where it does not have them yet. Returns how many,
 * or -1 if Valkey did not take them all. */
int64_t reconciler_upload(struct reconciler *reconciler);
