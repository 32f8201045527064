/* What operators write. */
#include "targets.h"

#include "archive/webhook.h"
#include "base/bounds.h"
#include "base/timestamp.h"
#include "input/account_file.h"
#include "observe/otel_settings.h"
#include "policy/rate_text.h"
#include "policy/tzif.h"
#include "ratelimit/lookup.h"
#include "ratelimit/read_domain.h"

#include <stdio.h>

static const char *write_scratch_file(struct arena *arena, struct text content)
{
    const char *path = arena_printf(arena, "%s/input", scratch_folder);
    FILE *out = must(fopen(path, "we"));
    fwrite(content.data, 1, content.size, out);
    fclose(out);
    return path;
}

void fuzz_policy(struct arena *arena, struct text input)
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
void fuzz_ratelimit(struct arena *arena, struct text input)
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

void fuzz_rate(struct arena *arena, struct text input)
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

void fuzz_route(struct arena *arena, struct text input)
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

void fuzz_zone(struct arena *arena, struct text input)
{
    const struct zone *zone = tzif_read(arena, input);
    if (!zone)
        return;
    struct rate rate = {.count = 1, .calendar = CALENDAR_DAY, .zone = zone};
    struct span window = calendar_window(&rate, NOW_MS);
    CHECK(window.start_ms <= NOW_MS && NOW_MS < window.end_ms);
}

void fuzz_trace(struct arena *arena, struct text input)
{
    struct simulation replay;
    simulation_init(&replay, parse_policy(text_of(policy_text)));
    while (input.size) {
        struct trace_step step;
        Ration__V1__Granted granted = RATION__V1__GRANTED__INIT;
        if (trace_step_parse(arena, text_take_until(&input, '\n'), &step) || step.policy.size)
            continue;
        if (step.settlement)
            CHECK(simulation_settle(&replay, arena, &step)->reply.result);
        else if (step.grant)
            simulation_grant(&replay, arena, &step, &granted);
        else
            CHECK(simulation_decide(&replay, arena, &step)->reply.status);
    }
    simulation_free(&replay);
}

static const ImportResult *import_batch(void *accounts, struct arena *arena, const Records *batch)
{
    ImportResult *result = ARENA_NEW(arena, ImportResult, 1);
    ration__v1__import_result__init(result);
    simulation_import(accounts, arena, batch, NOW_MS, result);
    return result;
}

void fuzz_import(struct arena *arena, struct text input)
{
    struct simulation accounts;
    simulation_init(&accounts, parse_policy(text_of(policy_text)));
    struct account_file file = {
        .path = write_scratch_file(arena, input),
        .import = import_batch,
        .context = &accounts,
        .problem_arena = arena,
    };
    account_file_import(&file);
    simulation_free(&accounts);
}

void fuzz_secrets(struct arena *arena, struct text input)
{
    const char *path = write_scratch_file(arena, input);
    struct tokens tokens = {0};
    const struct token_list *list = &tokens.by_access[ACCESS_ADMIN];
    if (!token_list_read(arena, path, true, &tokens.by_access[ACCESS_ADMIN]))
        for (size_t i = 0; i < list->count; i++)
            CHECK(list->items[i].secret.size &&
                  tokens_find_actor(&tokens, list->items[i].secret)->role ==
                      list->items[i].actor.role);
    struct buffer secrets = {.arena = arena};
    CHECK(!webhook_read_secrets(arena, path, &secrets) == (secrets.size > 0));
}

/* The value of each is a line. */
void fuzz_variables(struct arena *arena, struct text input)
{
    static const char *const names[] = {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_HEADERS",
                                        "OTEL_RESOURCE_ATTRIBUTES", "OTEL_BSP_SCHEDULE_DELAY"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        setenv(names[i], arena_copy(arena, text_take_until(&input, '\n')).data, true);
    struct otel_settings settings = otel_settings_read(arena);
    CHECK(!settings.url || settings.delay_ms);
    for (size_t i = 0; i < settings.headers.count; i++)
        CHECK(!strpbrk(settings.headers.items[i].value.data, "\r\n"));
}
