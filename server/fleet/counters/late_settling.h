/* Runs in Valkey the Settles that wait on their receipts' backlogs. The true receipt then says what
 * is left to charge, so none counts twice, whoever else has settled it. It may wait. */
#pragma once

#include "directory/directory.h"
#include "fleet/counters/fallback.h"

/* `shared` is a session of the fleet's store, with no loop. */
void late_settling_run(struct fallback *fallback, struct store_session *shared,
                       const struct directory *directory);
