#include "admin/admin.h"

#include "fleet/replica.h"
#include "manage/impact.h"
#include "policy/rate_text.h"
#include "ratelimit/config.h"

typedef Ration__V1__Status Status;

static void add_decisions(const struct service *service, Status *status)
{
    for (size_t i = 0; i < service->engine_count; i++) {
        size_t cursor = 0;
        for (const struct series *series;
             (series = map_next(&service->engines[i]->tally.series, &cursor));)
            for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
                *(outcome == OUTCOME(ALLOWED) ? &status->allowed : &status->refused) +=
                    series->outcomes[ACTION_CONSUME][outcome];
    }
}

static void add_memory_alarms(struct arena *arena, struct service *service, Status *status)
{
    static const char *const full_alarms[POOL_COUNT] = {
        [POOL_HOLDER] = "holders' counters have filled their memory, so new holders share one "
                        "budget; raise --max-memory",
        [POOL_STRANGER] = "strangers' counters have filled their memory, so new strangers share "
                          "budgets by network",
        [POOL_RECEIPT] = "open receipts have filled their memory, so calls that need one are "
                         "refused; raise --max-memory",
        [POOL_ANSWER] = "remembered answers have filled their memory, so a retry may be charged "
                        "again; raise --max-memory",
        [POOL_CORRECTION] = "remembered charges and refunds have filled their memory, so more are "
                            "refused; raise --max-memory",
        [POOL_BRIEF_ANSWER] = "answers for libration's retries have filled their memory, so more "
                              "calls are refused; raise --max-memory",
        [POOL_BRIEF_CORRECTION] = "libration's charges and refunds have filled their memory, so "
                                  "more are refused; raise --max-memory",
    };
    const struct usage *usage = &admin_counters(service)->usage;
    for (enum memory_pool pool = 0; pool < POOL_COUNT; pool++) {
        status->counters += (uint64_t)usage->counters[pool];
        /* A replica makes room for holders and receipts by forgetting what Valkey has. */
        if (full_alarms[pool] &&
            (room_is_full(usage_room(&service->local->counters->usage, pool)) ||
             (pool != POOL_HOLDER && pool != POOL_RECEIPT &&
              room_is_full(usage_room(usage, pool)))))
            STRING_ADD(arena, status, alarms, full_alarms[pool]);
    }
    struct sharer sharers[MAX_NAMED_SHARERS];
    size_t count =
        sharers_list(&service->sharers, clock_now(service->store->clock).steady_ms, sharers);
    for (const struct sharer *sharer = sharers; sharer < sharers + count; sharer++)
        STRING_ADD(arena, status, alarms,
                   arena_printf(arena,
                                "memory is short, so the limit %s has one shared budget for %s%s",
                                sharer->limit,
                                sharer->sharing == SHARING_ALL ? "" : "the further values of ",
                                sharer->who));
}

static void add_alarms(struct arena *arena, struct service *service, Status *status)
{
    struct journal_writer_status disk = journal_writer_status(service->journal);
    status->journal_bytes = disk.journal_bytes;
    if (status->reload_error.len)
        STRING_ADD(arena, status, alarms, "the policy file is not in force; the last good one is");
    if (disk.error)
        STRING_ADD(arena, status, alarms,
                   arena_printf(arena, "the disk takes no writes: %s", mdb_strerror(disk.error)));
    if (disk.is_stalled)
        STRING_ADD(arena, status, alarms, "the disk is stalled");
    if (disk.has_lost_ring)
        STRING_ADD(arena, status, alarms,
                   "the disk failed under the ring; restart once it is sound");
    if (disk.is_behind)
        STRING_ADD(arena, status, alarms,
                   "some charges are in memory only, until the disk catches up");
    if (service->archiver.error)
        STRING_ADD(arena, status, alarms,
                   arena_printf(arena, "the archive of events and totals cannot be used: %s",
                                mdb_strerror(service->archiver.error)));
    struct webhook_status webhook = webhook_status(&service->webhook);
    if (service->webhook.archiver)
        SET_OPTIONAL(status, webhook_backlog, webhook.backlog);
    if (*webhook.problem || (webhook.backlog && webhook.oldest_ms + MINUTE_MS < status->now_ms))
        STRING_ADD(arena, status, alarms,
                   arena_printf(arena, "%lu events wait for the webhook's receiver%s%s",
                                webhook.backlog, *webhook.problem ? ": " : "", webhook.problem));
    add_memory_alarms(arena, service, status);
    if (!service->replica)
        return;
    const char *alarms[MAX_REPLICA_ALARMS];
    for (size_t i = 0, count = replica_alarms(service->replica, arena, alarms); i < count; i++)
        STRING_ADD(arena, status, alarms, alarms[i]);
    if (was_lately(service->replica->fleet.last_overload_ns))
        STRING_ADD(arena, status, alarms,
                   "this replica is overloaded, and refuses calls; add replicas, or Valkey shards");
}

void admin_get_status(struct rpc *rpc)
{
    struct service *service = rpc->engine->service;
    const struct registry *registry = service->accounts->registry;
    struct reload_status reloads = reloads_status(service->reloads, &rpc->arena);
    Status status = RATION__V1__STATUS__INIT;
    status.policy_version = to_wire(directory_policy(service->directory)->version);
    status.policy_loaded_at_ms = reloads.loaded_at_ms;
    status.reload_error = to_wire(text_trim(reloads.error));
    status.stored_holders = registry->account_counts[ACCOUNT_HOLDER];
    status.stored_orgs = registry->account_counts[ACCOUNT_ORG];
    status.stored_keys = registry->key_count;
    status.version = to_wire(TEXT(RATION_VERSION));
    status.started_at_ms = service->started_at_ms;
    status.now_ms = admin_wall_ms(rpc);
    status.counter_bytes = usage_total_bytes(&admin_counters(service)->usage);
    status.max_counter_bytes = admin_counters(service)->usage.max_bytes;
    struct history_reach reach = activity_reach(service->activity);
    status.activity_from_ms = reach.from_ms;
    status.allowed_activity_from_ms = reach.allowed_from_ms;
    if (service->replica)
        status.n_replicas =
            roster_members(&service->replica->roster, &rpc->arena, &status.replicas);
    status.role = to_wire(text_of(admin_role_names[rpc->actor.role]));
    status.actor = to_wire(rpc->actor.name);
    status.connections = service->connection_count;
    add_decisions(service, &status);
    add_alarms(&rpc->arena, service, &status);
    status.healthy = !status.n_alarms;
    rpc_reply(rpc, &status);
}

static void declare_limit(struct arena *arena, const struct limit *limit,
                          Ration__V1__Policy *policy)
{
    Ration__V1__DeclaredLimit *declared =
        MESSAGE_ADD(arena, policy, limits, DESCRIPTOR_OF(declared_limit));
    declared->name = to_wire(limit->name);
    declared->algorithm = to_wire(text_of(limit->algorithm->name));
    if (limit->algorithm != &prepaid && (limit->rate.period_ms || limit->rate.is_unlimited))
        declared->rate = to_wire(rate_format(arena, &limit->rate));
    declared->unit = to_wire(limit->unit);
    declared->shadow = limit->is_shadow;
    declared->conditional = limit->when || limit->unless || limit->has_exceptions;
    for (size_t i = 0; i < limit->part_count; i++)
        STRING_ADD(arena, declared, per,
                   arena_printf(arena, "%s%.*s", part_names[limit->parts[i].kind],
                                TEXT_ARG(limit->parts[i].name)));
    for (size_t i = 0; i < limit->route_count; i++)
        *ARENA_PUSH(arena, declared->routes, declared->n_routes) =
            to_wire(route_format(arena, limit->routes[i], true));
}

void admin_get_policy(struct rpc *rpc)
{
    const struct policy *policy = directory_policy(rpc->engine->service->directory);
    Ration__V1__Policy reply = RATION__V1__POLICY__INIT;
    reply.file = to_wire(text_of(rpc->engine->service->reloads->path));
    reply.source = to_wire(text_is_utf8(policy->source)
                               ? policy->source
                               : TEXT("# This file is in UTF-16, and cannot be shown.\n"));
    reply.version = to_wire(policy->version);
    for (size_t i = 0; i < policy->limit_count; i++)
        declare_limit(&rpc->arena, &policy->limits[i], &reply);
    for (size_t i = 0; policy->ratelimit && i < policy->ratelimit->rule_count; i++)
        declare_limit(&rpc->arena, &policy->ratelimit->rules[i]->limit, &reply);
    const struct plan **plans = (const struct plan **)map_sorted(&policy->plans, &rpc->arena, NULL);
    for (size_t i = 0; i < policy->plans.count; i++)
        STRING_ADD(&rpc->arena, &reply, plans, plans[i]->name.data);
    rpc_reply(rpc, &reply);
}

void admin_diff_policy(struct rpc *rpc)
{
    const Ration__V1__Policy *request = rpc->request;
    struct arena *arena = &rpc->arena;
    struct policy_report report = {.lines = {.arena = arena}};
    struct policy *new =
        policy_parse(arena_copy(arena, text_or(from_wire(request->file), TEXT("source"))).data,
                     from_wire(request->source), &report);
    if (!new) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", buffer_string(&report.lines));
        return;
    }
    const struct directory *directory = rpc->engine->service->directory;
    struct findings changes = {.arena = arena}, fresh = changes, orphans = changes,
                    hidden = changes, totals = changes;
    impact_changes(&changes, directory_policy(directory), new);
    impact_fresh_counters(&fresh, directory_policy(directory), new, admin_wall_ms(rpc));
    impact_orphans(&orphans, directory, new, admin_wall_ms(rpc));
    reloads_find_balances(rpc->engine->service->reloads, new, &orphans);
    impact_totals(&totals, directory_policy(directory), new);
    impact_hidden(&hidden, rpc->engine->service->accounts->registry, new, admin_wall_ms(rpc));
    policy_free(new);
    rpc_reply(rpc, &(Ration__V1__PolicyDiff){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(policy_diff)),
                                             changes.count, changes.lines, fresh.count, fresh.lines,
                                             orphans.count, orphans.lines, hidden.count,
                                             hidden.lines, totals.count, totals.lines});
}
