/* libFuzzer targets for each parser. RATION_FUZZ names the one to run; tests/fuzz/run sets it. */
#include "api/methods.h"
#include "api/router.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "input/account_file.h"
#include "manage/stored.h"
#include "net/grpc_session.h"
#include "policy/rate_text.h"
#include "policy/tzif.h"
#include "ratelimit/lookup.h"
#include "ratelimit/read_domain.h"
#include "replay/simulation.h"
#include "store/record.h"
#include "wire/json.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(claim) ((claim) ? (void)0 : abort())
#define NOW_MS 1798761600000

static const char policy_text[] =
    "anonymous: allow\npublic: [GET /status]\nplans: {pro: {limits: {bucket: 7/3s}}}\n"
    "limits:\n"
    "  bucket: {rate: 5/s, burst: 9, costs: {/big/**: 3}, headers: {X-Use: '${used}/${limit}'}}\n"
    "  slide: {rate: 1500/minute, per: [ip, path.id], routes: [POST /a/:id/**, /b]}\n"
    "  month: {rate: 90/month, per: org, unit: tokens, timezone: Europe/Berlin}\n"
    "forward_auth:\n  trusted_proxies: [10.0.0.0/8]\n"
    "  fields: {holder: X-User, cost.tokens: X-Cost, attributes.a: X-A, request_id: X-Id}\n";

static struct simulation simulation;
static struct service service;
static struct engine engine;
static const char *scratch_folder;

static struct policy *parse_policy(struct text source)
{
    struct policy_report report = {.shows_source = true};
    struct policy *policy = policy_parse("fuzz.yaml", source, &report);
    CHECK(!policy == (report.lines.size > 0));
    buffer_free(&report.lines);
    return policy;
}

static void fuzz_policy(struct arena *arena, struct text input)
{
    struct policy *policy = parse_policy(input);
    if (!policy)
        return;
    policy = atomic_exchange(&simulation.directory.policy, policy);
    struct trace_step step;
    trace_step_parse(
        arena,
        TEXT("192.0.2.1 - alice [01/Jan/2027:00:00:00 +0000] \"POST /v1/runs HTTP/1.1\" 200 1"),
        &step);
    CHECK(simulation_decide(&simulation, arena, &step)->reply.status);
    directory_set_policy(&simulation.directory, policy);
}

/* A descriptor on the first line, and then a file. */
static void fuzz_ratelimit(struct arena *arena, struct text input)
{
    Descriptor *descriptor = message_new(arena, &ENVOY_TYPE(rate_limit_descriptor));
    for (struct text line = text_take_until(&input, '\n'); line.size;) {
        Pair *entry = MESSAGE_ADD(arena, descriptor, entries, ENVOY_TYPE(pair));
        entry->key = to_wire(text_take_until(&line, '='));
        entry->value = to_wire(text_take_until(&line, ' '));
    }
    struct policy_report report = {{.arena = arena}, true};
    struct policy *policy = policy_load(NULL, &report);
    struct ratelimit_config config = {.domains = {.arena = arena}};
    if (domain_read(policy, &config, "fuzz.yaml", input, &(size_t){0}, &report)) {
        struct lookup lookup;
        descriptor_look_up(arena, map_next(&config.domains, &(size_t){0}), descriptor, &lookup,
                           &(size_t){0});
        CHECK(!lookup.rule ||
              (lookup.name.size <= MAX_NAME_BYTES && text_is_printable_ascii(lookup.name) &&
               lookup.rule->limit.name.size <= MAX_LIMIT_NAME_BYTES));
    } else {
        CHECK(report.lines.size);
    }
    policy_free(policy);
}

static void fuzz_rate(struct arena *arena, struct text input)
{
    struct rate rate, again;
    if (!rate_parse(arena, input, &rate)) {
        CHECK(!rate_parse(arena, rate_format(arena, &rate), &again));
        CHECK(rate.count == again.count && rate.period_ms == again.period_ms &&
              rate.calendar == again.calendar);
    }
    uint64_t time_ms, again_ms;
    if (!timestamp_parse(input, &time_ms))
        CHECK(!timestamp_parse(timestamp_format(arena, time_ms), &again_ms) && time_ms == again_ms);
}

static void fuzz_route(struct arena *arena, struct text input)
{
    struct routes routes = {0};
    struct text path = text_take_until(&input, '\n');
    for (unsigned role = 0; input.size; role++) {
        struct route *route = ARENA_NEW(arena, struct route, 1);
        route->role = role % 2 ? ROUTE_PUBLIC : ROUTE_COVERED;
        if (!route_parse(arena, text_take_until(&input, '\n'), route))
            routes_add(&routes, arena, route);
    }
    struct route_hits hits;
    routes_match(&routes, arena, TEXT("GET"), path, &hits);
    for (size_t i = 0; i < hits.count; i++) {
        CHECK(hits.items[i].reading->count >= hits.items[i].route->segment_count);
        CHECK(hits.items[i].route->role != ROUTE_PUBLIC || !hits.path.is_odd);
    }
}

static void fuzz_address(struct arena *arena, struct text input)
{
    struct address address, again;
    struct buffer out = {.arena = arena};
    if (address_parse(input, &address)) {
        address_format(&out, &address);
        CHECK(address_parse(buffer_text(&out), &again) &&
              memcmp(&address, &again, sizeof again) == 0);
    }
    struct address_range range;
    if (address_range_parse(input, &range))
        CHECK(address_is_in(&range.first, &(struct address_ranges){&range, 1}));
}

static void fuzz_json(struct arena *arena, struct text input)
{
    const ProtobufCMessageDescriptor *kinds[] = {&DESCRIPTOR_OF(call_batch),
                                                 &DESCRIPTOR_OF(decision), &DESCRIPTOR_OF(record)};
    const char *problem;
    const Record *record = NULL;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const void *message = record = json_decode(arena, kinds[i], input, &problem);
        struct buffer first = {.arena = arena}, second = first;
        if (!message)
            continue;
        json_encode(&first, message);
        json_encode(&second, must(json_decode(arena, kinds[i], buffer_text(&first), &problem)));
        CHECK(text_equal(buffer_text(&first), buffer_text(&second)));
    }
    if (record && record->holder)
        free(stored_account_create(arena, record->holder, &problem));
    if (record && record->key)
        free(stored_key_create(arena, record->key, &problem));
}

/* The first byte says how the rest is cut into reads. */
static void fuzz_grpc(struct arena *arena, struct text input)
{
    static struct grpc_pool *pool;
    if (!pool)
        pool = grpc_pool_create(&engine, gateway_methods);
    struct grpc_session *session = grpc_session_create(pool, NULL);
    size_t step = input.size ? 1 + 4 * (size_t)(unsigned char)input.data[0] : 1;
    bool is_open = true;
    for (input = text_skip(input, MIN(input.size, 1)); is_open && input.size;
         input = text_skip(input, MIN(step, input.size))) {
        is_open =
            grpc_session_receive(
                session, &(struct grpc_input){{input.data, MIN(step, input.size)}, 1, false}) >= 0;
        do
            engine_flush(&engine);
        while (grpc_pool_resume(pool));
        is_open &= grpc_session_send(session, &(struct buffer){.arena = arena}, 4096);
    }
    grpc_session_announce_stop(session);
    grpc_session_send(session, &(struct buffer){.arena = arena}, SIZE_MAX);
    grpc_session_free(session);
}

static void fuzz_forward_auth(struct arena *arena, struct text input)
{
    struct exchange exchange = {
        .rpc = {.engine = &engine},
        .peer = TEXT("127.0.0.1"),
        .method = TEXT("GET"),
        .path = input.size % 2 ? TEXT("/v1/auth") : TEXT("/v1/auth/nginx"),
    };
    while (input.size) {
        struct text value = text_take_until(&input, '\n');
        struct text name = text_take_until(&value, ':');
        headers_add(arena, &exchange.headers, name, value);
    }
    router_begin(&exchange);
    exchange_run(&exchange);
    engine_flush(&engine);
    CHECK(exchange.status >= 200 && exchange.status < 500);
    for (size_t i = 0; i < exchange.reply_headers.count; i++)
        CHECK(text_is_printable_ascii(exchange.reply_headers.items[i].value));
    arena_free(&exchange.rpc.arena);
}

static void use_state(void *arena, const struct counter_key *key, const struct label *label,
                      struct state state)
{
    struct rate rate = {.count = 5, .period_ms = 60000, .capacity = 5};
    struct edit edit = {0};
    struct budget budget = {&rate, {NOW_MS, NOW_MS}, state, false, arena, &edit};
    const struct algorithm *algorithm = algorithms[key->bytes[0] % ALGORITHM_COUNT];
    algorithm->open(&budget);
    if (budget.used && algorithm->wait_ms)
        algorithm->wait_ms(&budget, 0);
    if (!algorithm->charge)
        algorithm->merge(&budget, (struct state){0}, state, 1);
    else if (label->class % 2)
        algorithm->charge(&budget, 1);
    else
        algorithm->refund(&budget, 2, key->bytes[1]);
    CHECK(edit.kept <= state.bytes.size);
}

static void fuzz_journal(struct arena *arena, struct text input)
{
    struct counters *counters = counters_create(INT64_MAX);
    CHECK(record_replay(input, (struct journaled){counters, counters}, NOW_MS) <= input.size);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        shard_visit(&counters->shards[i], use_state, arena);
    counters_expire(counters, SHARD_COUNT, LAST_EXPIRY_MS);
    CHECK(usage_total_bytes(&counters->usage) == 0);
    counters_free(counters);
}

/* The input is damage, as offsets and bytes, to a ring that holds real frames. */
static void fuzz_ring(struct arena *arena, struct text input)
{
    enum {
        SIZE = 4096,
        POSITION = 3 * SIZE - 200,
        RECORD = 21
    };
    const char *path = arena_printf(arena, "%s/ring", scratch_folder);
    remove(path);
    struct buffer out = {.arena = arena};
    struct ring *ring = must(ring_open(path, SIZE));
    ring_recover(ring, 7, POSITION, &out);
    for (int i = 0; i < 20; i++)
        ring_append(ring, TEXT("one record of a call."), NOW_MS);
    FILE *file = must(fopen(path, "r+e"));
    for (; input.size >= 3; input = text_skip(input, 3)) {
        fseek(file, (long)(load_integer(input.data, 2) % (SIZE + 16)), SEEK_SET);
        fputc(input.data[2], file);
    }
    fclose(file);
    ring_recover(ring, 7, POSITION, &out);
    CHECK(out.size % RECORD == 0 && out.size <= 20UL * RECORD);
    for (size_t at = 0; at < out.size; at += RECORD)
        CHECK(memcmp(out.data + at, "one record of a call.", RECORD) == 0);
    ring_close(ring);
}

static void fuzz_trace(struct arena *arena, struct text input)
{
    simulation.clock.manual = (struct instant){0};
    while (input.size) {
        struct trace_step step;
        if (!trace_step_parse(arena, text_take_until(&input, '\n'), &step) && !step.policy.size)
            CHECK(simulation_decide(&simulation, arena, &step)->reply.status);
    }
}

static void fuzz_zone(struct arena *arena, struct text input)
{
    const struct zone *zone = tzif_read(arena, input);
    if (!zone)
        return;
    struct rate rate = {.count = 1, .calendar = CALENDAR_DAY, .zone = zone};
    struct span window = calendar_window(&rate, NOW_MS);
    CHECK(window.start_ms <= NOW_MS && NOW_MS < window.end_ms);
}

static const ImportResult *import_batch(void *accounts, struct arena *arena, const Records *batch)
{
    ImportResult *result = ARENA_NEW(arena, ImportResult, 1);
    ration__v1__import_result__init(result);
    simulation_import(accounts, arena, batch, NOW_MS, result);
    return result;
}

static void fuzz_import(struct arena *arena, struct text input)
{
    struct simulation accounts;
    simulation_init(&accounts, parse_policy(text_of(policy_text)));
    struct account_file file = {
        .path = arena_printf(arena, "%s/accounts", scratch_folder),
        .import = import_batch,
        .context = &accounts,
        .problem_arena = arena,
    };
    FILE *out = must(fopen(file.path, "we"));
    fwrite(input.data, 1, input.size, out);
    fclose(out);
    account_file_import(&file);
    simulation_free(&accounts);
}

static void (*target)(struct arena *arena, struct text input);

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    (void)argc, (void)argv;
    static const struct {
        const char *name;
        void (*run)(struct arena *arena, struct text input);
    } targets[] = {
        {"policy", fuzz_policy},   {"ratelimit", fuzz_ratelimit},
        {"rate", fuzz_rate},       {"route", fuzz_route},
        {"address", fuzz_address}, {"json", fuzz_json},
        {"grpc", fuzz_grpc},       {"forward_auth", fuzz_forward_auth},
        {"journal", fuzz_journal}, {"ring", fuzz_ring},
        {"trace", fuzz_trace},     {"access_log", fuzz_trace},
        {"zone", fuzz_zone},       {"import", fuzz_import},
    };
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (text_is(text_of(getenv("RATION_FUZZ")), targets[i].name))
            target = targets[i].run;
    scratch_folder = getenv("RATION_FUZZ_SCRATCH");
    CHECK(target && scratch_folder && sodium_init() >= 0);

    static struct tokens no_tokens;
    simulation_init(&simulation, parse_policy(text_of(policy_text)));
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
    if (target == fuzz_trace || usage_total_bytes(&simulation.local.counters->usage)) {
        counters_free(simulation.local.counters);
        simulation.local.counters = counters_create(INT64_MAX);
    }
    return 0;
}
