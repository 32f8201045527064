/* A replica numbers its payments to a cell that bills depend on. Its mark beside that cell has the
 * last number that Valkey took, and is written with the payment. So one that is sent again after a
 * crash, or from a backup, is known. */
#pragma once

#include "base/timestamp.h"
#include "fleet/membership/fleet.h"

#define MARK_KEPT_MS (30 * DAY_MS)

struct cell mark_cell(const struct fleet *fleet, const struct counter_key *key);
/* 0 for none. */
uint64_t mark_read(struct state state);
struct edit mark_write(struct arena *arena, uint64_t number, uint64_t expires_ms);

/* The number in the cell's mark, as this replica last saw it. */
uint64_t mark_last_seen(const struct fleet *fleet, const struct counter_key *key,
                        struct arena *arena);
