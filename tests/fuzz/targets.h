/* The server's libFuzzer targets, and the server that they share. */
#pragma once

#include "base/memory.h"
#include "replay/simulation.h"
#include "service/engine.h"

#include <stdlib.h>

#define CHECK(claim) ((claim) ? (void)0 : abort())
#define NOW_MS 1798761600000

extern struct simulation simulation;
extern struct engine engine;
extern const char *scratch_folder;
extern const char policy_text[];

/* NULL if it is wrong. */
struct policy *parse_policy(struct text source);

typedef void fuzz_target(struct arena *arena, struct text input);

fuzz_target fuzz_policy, fuzz_ratelimit, fuzz_rate, fuzz_route, fuzz_zone, fuzz_trace, fuzz_import,
    fuzz_secrets, fuzz_variables;
fuzz_target fuzz_address, fuzz_json, fuzz_grpc, fuzz_http, fuzz_headers;
fuzz_target fuzz_journal, fuzz_ring, fuzz_receipt, fuzz_valkey_value, fuzz_backlog, fuzz_lineage;
