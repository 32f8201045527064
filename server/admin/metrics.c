/* /metrics, in Prometheus's text format. Only `shared_budget` has a label that names a caller. */
#include "admin/admin.h"

#include "fleet/replica.h"

#include <ctype.h>

static const struct {
    const char *name;
    const char *help;
} events[EVENT_COUNT] = {
    [EVENT_UNKNOWN_PLAN] = {"unknown_plans_total",
                            "Calls that named a plan which the policy does not declare."},
    [EVENT_UNKNOWN_UNIT] = {"unknown_cost_units_total", "Costs in a unit that no limit counts."},
    [EVENT_UNMATCHED_SETTLEMENT] = {"unmatched_settlements_total",
                                    "Charges and refunds that touched no limit."},
    [EVENT_OVERFLOW] = {"overflow_decisions_total", "Uses of a shared budget for lack of memory."},
    [EVENT_REPEAT] = {"repeated_calls_total",
                      "Calls that got the remembered answer to their idempotency key."},
    [EVENT_ANSWER_NOT_KEPT] = {"answers_not_kept_total",
                               "Answers that were not remembered for lack of memory."},
    [EVENT_ACCESS_DENIED] = {"access_denied_total",
                             "Requests without a good token or client certificate."},
    [EVENT_CONNECTION_SHED] = {"connections_shed_total",
                               "Connections that were closed to make room."},
    [EVENT_DEGRADED] = {"degraded_decisions_total",
                        "Decisions that a replica made without Valkey."},
    [EVENT_SETTLED] = {"settlements_total", "Settles that were applied."},
    [EVENT_ALREADY_SETTLED] = {"repeated_settlements_total", "Settles of a closed receipt."},
    [EVENT_UNKNOWN_RECEIPT] = {"unknown_receipts_total", "Settles of a lapsed or forged receipt."},
    [EVENT_BAN] = {"bans_total", "Bans that have started."},
    [EVENT_NOT_RECORDED] = {"unrecordable_calls_total",
                            "Calls that were refused for lack of memory to record them."},
    [EVENT_SHED] = {"shed_calls_total", "Calls that a replica refused because it was overloaded."},
    [EVENT_CANCELLED] = {"cancelled_calls_total",
                         "Calls that were dropped because their callers had left."},
};

static void write_family(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP ration_%s %s\n# TYPE ration_%s %s\n", name, help, name, type);
}

static void write_single(struct buffer *out, const char *name, const char *type, const char *help,
                         uint64_t value)
{
    write_family(out, name, type, help);
    buffer_printf(out, "ration_%s %lu\n", name, value);
}

static const char *label(struct arena *arena, struct text value)
{
    struct buffer out = {.arena = arena};
    for (size_t i = 0; i < value.size; i++) {
        char byte = value.data[i];
        if (byte == '\\' || byte == '"' || byte == '\n')
            buffer_add_char(&out, '\\');
        buffer_add_char(&out, (char)(byte == '\n' ? 'n' : byte));
    }
    return buffer_string(&out);
}

/* A series outlives a rename, and its limit too. */
static struct text limit_name(const struct policy *policy, const struct series *series)
{
    const struct limit *limit =
        series->limit.size ? policy_find_identity(policy, series->limit_identity) : NULL;
    return limit ? limit->name : series->limit;
}

/* All threads' series, summed under their labels, which are their keys. */
static struct series **sum_series(struct arena *arena, const struct service *service, size_t *count)
{
    const struct policy *policy = directory_policy(service->directory);
    struct map sums = {.arena = arena};
    for (size_t i = 0; i < service->engine_count; i++) {
        size_t cursor = 0;
        for (const struct series *part;
             (part = map_next(&service->engines[i]->tally.series, &cursor));) {
            struct text labels =
                text_of(arena_printf(arena, "%s%s%splan=\"%s\"", part->limit.size ? "limit=\"" : "",
                                     label(arena, limit_name(policy, part)),
                                     part->limit.size ? "\"," : "", label(arena, part->plan)));
            struct series *sum = map_find(&sums, labels);
            if (!sum) {
                sum = ARENA_NEW(arena, struct series, 1);
                sum->key = labels;
                sum->limit = part->limit;
                map_put(&sums, sum);
            }
            for (size_t action = 0; action < ACTION_COUNT; action++)
                for (size_t outcome = 0; outcome < OUTCOME_COUNT; outcome++)
                    sum->outcomes[action][outcome] += part->outcomes[action][outcome];
            for (size_t result = 0; result < LIMIT_RESULTS; result++)
                sum->results[result] += part->results[result];
        }
    }
    *count = sums.count;
    return (struct series **)map_sorted(&sums, arena, NULL);
}

static const char *outcome_label(struct arena *arena, int outcome)
{
    char *name = arena_printf(
        arena, "%s",
        protobuf_c_enum_descriptor_get_value(&ration__v1__decision__outcome__descriptor, outcome)
            ->name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower(*letter);
    return name;
}

static void write_decisions(struct buffer *out, const struct service *service)
{
    static const char *const results[LIMIT_RESULTS] = {"allowed", "refused", "shadow_refused",
                                                       "refused_elsewhere"};
    size_t count;
    struct series **series = sum_series(out->arena, service, &count);
    write_family(out, "decisions_total", "counter", "Decisions by plan, RPC and outcome.");
    for (size_t i = 0; i < count; i++)
        for (int action = 0; action < ACTION_COUNT && !series[i]->limit.size; action++)
            for (int outcome = OUTCOME(ALLOWED); outcome < OUTCOME_COUNT; outcome++)
                if (action == ACTION_CONSUME || series[i]->outcomes[action][outcome])
                    buffer_printf(out, "ration_decisions_total{%s,rpc=\"%s\",outcome=\"%s\"} %lu\n",
                                  series[i]->key.data, action_traits[action].name,
                                  outcome_label(out->arena, outcome),
                                  (uint64_t)series[i]->outcomes[action][outcome]);
    write_family(out, "limit_decisions_total", "counter", "Consumed calls as each limit saw them.");
    for (size_t i = 0; i < count; i++)
        for (int result = 0; result < LIMIT_RESULTS && series[i]->limit.size; result++)
            buffer_printf(out, "ration_limit_decisions_total{%s,outcome=\"%s\"} %lu\n",
                          series[i]->key.data, results[result],
                          (uint64_t)series[i]->results[result]);
    for (size_t event = 0; event < EVENT_COUNT; event++) {
        uint64_t sum = 0;
        for (size_t i = 0; i < service->engine_count; i++)
            sum += service->engines[i]->tally.events[event];
        write_single(out, events[event].name, "counter", events[event].help, sum);
    }
}

static void write_latency(struct buffer *out, const struct service *service, enum protocol protocol)
{
    const char *name = protocol == PROTOCOL_GRPC ? "grpc" : "http";
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
        for (size_t i = 0; i < service->engine_count; i++)
            count += service->engines[i]->tally.latency[protocol].buckets[bucket];
        const char *bound =
            bucket + 1 < LATENCY_BUCKETS
                ? arena_printf(out->arena, "%g", (double)latency_bounds_ns[bucket] / 1e9)
                : "+Inf";
        buffer_printf(out,
                      "ration_request_duration_seconds_bucket{protocol=\"%s\",le=\"%s\"} %lu\n",
                      name, bound, count);
    }
    uint64_t sum_ns = 0;
    for (size_t i = 0; i < service->engine_count; i++)
        sum_ns += service->engines[i]->tally.latency[protocol].sum_ns;
    buffer_printf(out, "ration_request_duration_seconds_sum{protocol=\"%s\"} %.9f\n", name,
                  (double)sum_ns / 1e9);
    buffer_printf(out, "ration_request_duration_seconds_count{protocol=\"%s\"} %lu\n", name, count);
}

static void write_by_pool(struct buffer *out, const char *name, const char *help,
                          const _Atomic int64_t *values)
{
    write_family(out, name, "gauge", help);
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        buffer_printf(out, "ration_%s{class=\"%s\"} %ld\n", name, pool_traits[pool].name,
                      (int64_t)values[pool]);
}

static void write_store(struct buffer *out, const struct service *service)
{
    const struct counters *counters = admin_counters(service);
    write_by_pool(out, "live_counters", "Counters in memory.", counters->usage.counters);
    write_by_pool(out, "memory_used_bytes", "Memory that counters take.", counters->usage.bytes);
    write_single(out, "memory_cap_bytes", "gauge", "The cap on the memory of all counters.",
                 counters->usage.max_bytes);
    write_single(out, "lapsed_receipts_total", "counter", "Receipts that nobody settled in time.",
                 service->replica ? service->replica->sweeper.lapsed_receipts
                                  : counters->usage.lapsed_receipts);
    struct journal_writer_status disk = journal_writer_status(service->journal);
    write_single(out, "disk_alarm", "gauge", "1 while the disk fails, stalls or is behind.",
                 disk.error || disk.is_stalled || disk.is_behind || disk.has_lost_ring ||
                     service->archiver.error);
    write_single(out, "journal_lag_bytes", "gauge", "Charges that are not yet synced to disk.",
                 disk.lag_bytes);
    write_single(out, "journal_bytes", "gauge", "The size of the journal.", disk.journal_bytes);
    write_single(out, "journal_compactions_total", "counter",
                 "Finished compactions of the journal.", disk.compactions);
}

static void write_sharers(struct buffer *out, struct service *service)
{
    struct sharer sharers[MAX_NAMED_SHARERS];
    size_t count =
        sharers_list(&service->sharers, clock_now(service->store->clock).steady_ms, sharers);
    write_family(out, "shared_budget", "gauge",
                 "1 for those who have lately had to share a budget for lack of memory.");
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "ration_shared_budget{limit=\"%s\",owner=\"%s\"} 1\n",
                      label(out->arena, text_of(sharers[i].limit)),
                      label(out->arena, text_of(sharers[i].who)));
}

static void write_fleet(struct buffer *out, const struct service *service)
{
    uint64_t backlog_count = 0;
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        backlog_count += (uint64_t)service->local->counters->usage.counters[pool];
    write_single(
        out, "valkey_alarm", "gauge",
        "1 while Valkey, or a part of it, is slow, away, full or set up wrongly.",
        replica_alarms(service->replica, out->arena, (const char *[MAX_REPLICA_ALARMS]){0}) > 0);
    write_single(out, "overload_alarm", "gauge",
                 "1 while this replica refuses calls because it is overloaded.",
                 was_lately(service->replica->fleet.last_overload_ns));
    write_single(out, "replicas", "gauge",
                 "How many replicas this one shares each limit with, itself included.",
                 service->replica->fleet.replica_count);
    write_single(out, "unsettled_counters", "gauge",
                 "Counters with degraded charges that Valkey has yet to get.", backlog_count);
}

static void write_reloads(struct buffer *out, struct service *service)
{
    struct reload_status reloads = reloads_status(service->reloads, out->arena);
    write_family(out, "policy_reloads_total", "counter", "Tries to load the policy again.");
    buffer_printf(out,
                  "ration_policy_reloads_total{result=\"success\"} "
                  "%lu\nration_policy_reloads_total{result=\"failure\"} %lu\n",
                  reloads.success_count, reloads.failure_count);
    write_single(out, "policy_stale", "gauge", "1 while the policy file is not the one in force.",
                 reloads.error.size > 0);
    write_single(out, "policy_loaded_timestamp_seconds", "gauge",
                 "When the policy in force was loaded.", reloads.loaded_at_ms / 1000);
    write_single(out, "stored_keys", "gauge", "Keys stored through the admin API.",
                 service->accounts->registry->key_count);
    write_family(out, "info", "gauge", "The versions of the server and of its policy.");
    buffer_printf(out, "ration_info{version=\"" RATION_VERSION "\",policy=\"%s\"} 1\n",
                  directory_policy(service->directory)->version.data);
}

static void write_exports(struct buffer *out, struct service *service)
{
    struct webhook_status webhook = webhook_status(&service->webhook);
    uint64_t wall_ms = clock_now(service->store->clock).wall_ms;
    if (service->webhook.archiver) {
        write_single(out, "webhook_backlog", "gauge",
                     "Events that the webhook's receiver has yet to take.", webhook.backlog);
        write_single(out, "webhook_delay_seconds", "gauge", "The age of the oldest of those.",
                     webhook.backlog ? (wall_ms - MIN(wall_ms, webhook.oldest_ms)) / SECOND_MS : 0);
        write_single(out, "webhook_failures_total", "counter",
                     "Tries that the receiver did not take.", webhook.failure_count);
    }
    if (service->tracer.is_on)
        write_single(out, "dropped_spans_total", "counter",
                     "Spans that found the queue full, or that the collector did not take.",
                     service->tracer.dropped_count);
}

void metrics_handle(struct exchange *exchange)
{
    struct service *service = exchange->rpc.engine->service;
    struct buffer out = {.arena = &exchange->rpc.arena};
    write_decisions(&out, service);
    write_family(&out, "request_duration_seconds", "histogram",
                 "From reading a request to having its reply ready.");
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        write_latency(&out, service, protocol);
    write_store(&out, service);
    write_sharers(&out, service);
    write_reloads(&out, service);
    write_exports(&out, service);
    if (service->replica)
        write_fleet(&out, service);
    write_single(&out, "connections", "gauge", "Open connections.", service->connection_count);
    exchange_respond(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", buffer_text(&out));
}
