/* The server's decision code on a clock that its input sets, with nothing stored. */
#pragma once

#include "manage/registry.h"
#include "replay/trace.h"
#include "store/local.h"

struct simulation {
    struct directory directory;
    struct registry registry;
    struct clock clock;
    unsigned char secret[16];
    struct local_store local;
    struct decider decider;
    uint64_t call_count;
    struct map receipts; /* by the request id of their Consume */
};

/* Takes over the policy. It may not move after this. */
void simulation_init(struct simulation *simulation, struct policy *policy);
void simulation_free(struct simulation *simulation);

/* Stores the records that are right, as Import would at `wall_ms`. */
void simulation_import(struct simulation *simulation, struct arena *arena, const Records *records,
                       uint64_t wall_ms, Ration__V1__ImportResult *result);
/* The clock never goes back. */
void simulation_advance(struct simulation *simulation, uint64_t at_ms);

/* The finished decision lives in `arena`. */
const struct decision *simulation_decide(struct simulation *simulation, struct arena *arena,
                                         const struct trace_step *step);
/* The same. It names its receipt by the request id of the Consume. */
const struct settlement *simulation_settle(struct simulation *simulation, struct arena *arena,
                                           const struct trace_step *step);
/* Returns what is wrong, or NULL. */
const char *simulation_grant(struct simulation *simulation, struct arena *arena,
                             const struct trace_step *step, Ration__V1__Granted *granted);
/* Why a server would refuse this policy for the sake of a stored record or a balance, or NULL. */
const char *simulation_find_orphan(struct simulation *simulation, struct arena *arena,
                                   const struct policy *policy);
