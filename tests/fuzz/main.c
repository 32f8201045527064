/* RATION_FUZZ names the target to run; tests/fuzz/run sets it. */
#include "targets.h"

#include <sodium.h>

const char policy_text[] =
    "anonymous: allow\npublic: [GET /status]\nplans: {pro: {limits: {bucket: 7/3s}}}\n"
    "hosts: [h]\ncors: {origins: ['https://app.example']}\n"
    "limits:\n"
    "  bucket: {rate: 5/s, burst: 9, costs: {/big/**: 3}, headers: {X-Use: '${used}/${limit}'}}\n"
    "  slide: {rate: 1500/minute, per: [ip, path.id], routes: [POST /a/:id/**, /b]}\n"
    "  month: {rate: 90/month, per: org, unit: tokens, timezone: Europe/Berlin}\n"
    "  slots: {concurrent: 2, per: [holder, host], routes: [/a/**]}\n"
    "  images: {rate: 3/month, unit: images, anchor: billing, settle_within: 1h, overage: wallet,\n"
    "           record: true, notify: [50%]}\n"
    "  wallet: {algorithm: prepaid, unit: images, notify: [5]}\n"
    "  guesses: {rate: 1/minute, per: ip, callers: invalid_key, ban: [1m, 1h]}\n"
    "forward_auth:\n  trusted_proxies: [10.0.0.0/8]\n  key_parameters: [key]\n  basic_auth: user\n"
    "  fields: {holder: X-User, cost.tokens: X-Cost, attributes.a: X-A, request_id: X-Id}\n";

struct simulation simulation;
struct engine engine;
const char *scratch_folder;
static struct service service;
static fuzz_target *target;

struct policy *parse_policy(struct text source)
{
    struct policy_report report = {.shows_source = true};
    struct policy *policy = policy_parse("fuzz.yaml", source, &report);
    CHECK(!policy == (report.lines.size > 0));
    buffer_free(&report.lines);
    return policy;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    static const struct {
        const char *name;
        fuzz_target *run;
    } targets[] = {
        {"policy", fuzz_policy},       {"ratelimit", fuzz_ratelimit},
        {"rate", fuzz_rate},           {"route", fuzz_route},
        {"zone", fuzz_zone},           {"trace", fuzz_trace},
        {"import", fuzz_import},       {"secrets", fuzz_secrets},
        {"variables", fuzz_variables}, {"address", fuzz_address},
        {"json", fuzz_json},           {"grpc", fuzz_grpc},
        {"http", fuzz_http},           {"headers", fuzz_headers},
        {"journal", fuzz_journal},     {"ring", fuzz_ring},
        {"receipt", fuzz_receipt},     {"valkey_value", fuzz_valkey_value},
        {"backlog", fuzz_backlog},     {"lineage", fuzz_lineage},
        {"access_log", fuzz_trace},
    };
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (text_is(text_of(getenv("RATION_FUZZ")), targets[i].name))
            target = targets[i].run;
    scratch_folder = getenv("RATION_FUZZ_SCRATCH");
    CHECK(target && scratch_folder && sodium_init() >= 0);

    static struct tokens no_tokens;
    simulation_init(&simulation, must(parse_policy(text_of(policy_text))));
    simulation_advance(&simulation, NOW_MS);
    service.directory = &simulation.directory;
    service.store = &simulation.local.store;
    service.tokens = &no_tokens;
    service.activity = must(activity_start(scratch_folder, &simulation.clock, 1 << 20, 1 << 20));
    engine_init(&engine, &service, store_open(service.store, NULL));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    target(&arena, (struct text){(const char *)data, size});
    arena_free(&arena);
    /* So that a finding depends on one input alone. */
    if (usage_total_bytes(&simulation.local.counters->usage)) {
        counters_free(simulation.local.counters);
        simulation.local.counters = counters_create(INT64_MAX);
    }
    return 0;
}
