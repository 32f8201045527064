/* Stands in for `ration replay --policy FILE TRACE`, so that the scenarios run on the Valkey at
 * $VALKEY_URL. Three replicas take turns, so what each remembers is mostly stale. */
#include "command/policy_file.h"
#include "fleet/counters/session.h"
#include "input/lines.h"
#include "replay/simulation.h"
#include "rpc/rpc.h"
#include "wire/json.h"

#include <libgen.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#define REPLICAS 3

static struct simulation simulation;
static struct fleet fleets[REPLICAS];
static struct store_session *sessions[REPLICAS];

static void print_answer(struct arena *arena, const void *reply, const char *problem)
{
    struct buffer line = {.arena = arena};
    if (problem)
        rpc_write_error(&line, RPC_INVALID_ARGUMENT, problem);
    else
        json_encode(&line, reply);
    puts(buffer_string(&line));
}

static void decide(struct arena *arena, const struct trace_step *step)
{
    static size_t turn;
    struct store_session *own = simulation.decider.session;
    simulation.decider.session = sessions[turn++ % REPLICAS];
    if (step->grant) {
        Ration__V1__Granted granted;
        const char *refusal = simulation_grant(&simulation, arena, step, &granted);
        simulation.decider.session = own;
        print_answer(arena, &granted, refusal);
        return;
    }
    const struct settlement *settlement =
        step->settlement ? simulation_settle(&simulation, arena, step) : NULL;
    const struct decision *decision =
        settlement ? NULL : simulation_decide(&simulation, arena, step);
    simulation.decider.session = own;
    const char *problem = settlement                 ? settlement->problem
                          : decision->reply.degraded ? "degraded"
                                                     : decision->problem;
    print_answer(arena, settlement ? (const void *)&settlement->reply : &decision->reply, problem);
}

int main(int argc, char **argv)
{
    struct arena arena = {0};
    struct valkey_target target = {0};
    struct lines lines;
    if (argc != 5 || sodium_init() < 0 ||
        valkey_target_parse(&arena, getenv("VALKEY_URL"), &target) ||
        !lines_open(&lines, argv[4], false))
        return 2;
    simulation_init(&simulation, policy_file_load(argv[3], false));
    simulation.decider.keeps_no_history = false;
    for (size_t i = 0; i < REPLICAS; i++) {
        fleet_init(&fleets[i],
                   (struct fleet_settings){&target, 60000, .max_cache_bytes = INT64_MAX},
                   &simulation.local);
        sessions[i] = store_open(fleet_store(&fleets[i]), NULL);
    }
    const char *folder = dirname(argv[3]);
    struct trace_step step;
    for (struct text line; lines_next(&lines, &line) && !trace_step_parse(&arena, line, &step);) {
        if (step.policy.size)
            directory_set_policy(
                &simulation.directory,
                policy_file_load(arena_printf(&arena, "%s/%s", folder, step.policy.data), false));
        else
            decide(&arena, &step);
    }
    for (size_t i = 0; i < REPLICAS; i++) {
        store_close(sessions[i]);
        fleet_free(&fleets[i]);
    }
    simulation_free(&simulation);
    arena_free(&arena);
    arena_drop_spares();
    return !lines_close(&lines);
}
