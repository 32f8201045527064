#include "replay/simulation.h"

#include "base/memory.h"
#include "decide/balance.h"
#include "manage/impact.h"
#include "manage/transfer.h"

#include <sodium.h>
#include <stdlib.h>

#define CALLS_PER_EXPIRED_SHARD 1024

struct named_receipt {
    struct text request_id;
    struct counter_key key;
    char bytes[];
};

void simulation_init(struct simulation *simulation, struct policy *policy)
{
    *simulation = (struct simulation){
        .directory = {.policy = policy},
        .clock = {.is_manual = true},
        .decider = {.directory = &simulation->directory, .keeps_no_history = true},
    };
    local_store_init(&simulation->local, INT64_MAX, &simulation->clock, simulation->secret);
    simulation->decider.session = store_open(&simulation->local.store, NULL);
    registry_load(&simulation->registry, &simulation->directory, NULL);
    randombytes_buf(simulation->secret, sizeof simulation->secret);
}

void simulation_free(struct simulation *simulation)
{
    size_t cursor = 0;
    for (void *receipt; (receipt = map_next(&simulation->receipts, &cursor));)
        free(receipt);
    map_free(&simulation->receipts);
    store_close(simulation->decider.session);
    decider_free(&simulation->decider);
    registry_free(&simulation->registry);
    local_store_free(&simulation->local);
    directory_free(&simulation->directory);
}

void simulation_import(struct simulation *simulation, struct arena *arena, const Records *records,
                       uint64_t wall_ms, Ration__V1__ImportResult *result)
{
    struct change change;
    change_begin(&change, &simulation->registry, arena, wall_ms);
    import_records(&change, records, result);
    change_commit(&change);
}

void simulation_advance(struct simulation *simulation, uint64_t at_ms)
{
    at_ms = MAX(at_ms, simulation->clock.manual.wall_ms);
    simulation->clock.manual = (struct instant){at_ms, at_ms};
}

static void do_nothing(struct decision *decision)
{
    (void)decision;
}

/* A gateway's default log has the keys that come as Basic's user or in the query. */
static void read_logged_keys(struct arena *arena, const struct forward_auth *settings, Call *call)
{
    if (settings->basic_auth == BASIC_USER)
        call_add_key(call, from_wire(call->holder));
    call_add_query_keys(arena, settings, call, from_wire(call->path));
    if (call->api_key.len)
        call->holder.len = 0;
    if (call->invalid_key)
        call->api_key.len = 0;
}

static void ignore_result(struct settlement *settlement)
{
    (void)settlement;
}

static const struct settlement *settle(struct simulation *simulation, struct arena *arena,
                                       const Settlement *request)
{
    struct settlement *settlement = arena_alloc(arena, sizeof *settlement);
    *settlement = (struct settlement){&simulation->decider, arena, request, .done = ignore_result};
    settlement_start(settlement);
    decider_flush(&simulation->decider);
    return settlement;
}

const struct settlement *simulation_settle(struct simulation *simulation, struct arena *arena,
                                           const struct trace_step *step)
{
    simulation_advance(simulation, step->at_ms);
    const struct named_receipt *named =
        map_find(&simulation->receipts, from_wire(step->settlement->receipt));
    Settlement *request = message_clone(arena, step->settlement);
    if (named)
        request->receipt =
            to_wire(receipt_format(arena, simulation->decider.session->store, &named->key));
    return settle(simulation, arena, request);
}

/* A log does not say how long a request ran, so it ends at once. */
static void note_receipt(struct simulation *simulation, const struct trace_step *step,
                         const struct decision *decision)
{
    struct text id = from_wire(decision->call->request_id);
    if (step->request) {
        Settlement end = RATION__V1__SETTLEMENT__INIT;
        end.receipt = decision->reply.receipt;
        settle(simulation, decision->arena, &end);
    } else if (id.size) {
        struct named_receipt *named = must(malloc(sizeof *named + id.size));
        *named = (struct named_receipt){{named->bytes, id.size}, *decision->receipt_key};
        text_put(named->bytes, id);
        free(map_put(&simulation->receipts, named));
    }
}

const struct decision *simulation_decide(struct simulation *simulation, struct arena *arena,
                                         const struct trace_step *step)
{
    simulation_advance(simulation, step->at_ms);
    if (++simulation->call_count % CALLS_PER_EXPIRED_SHARD == 0)
        counters_expire(simulation->local.counters, 1, simulation->clock.manual.steady_ms);
    const Call *call = step->call ? step->call : message_new(arena, &ration__v1__call__descriptor);
    struct decision *decision = decision_new(&simulation->decider, arena, call, step->action);
    decision->done = do_nothing;
    if (step->call && step->request) {
        const struct policy *policy = directory_policy(&simulation->directory);
        step->call->ip = to_wire(forwarded_client(&policy->forward_auth, step->request));
        if (!step->names_caller && !step->call->invalid_key)
            read_logged_keys(arena, &policy->forward_auth, step->call);
        decision->is_preflight = step->request->is_preflight;
        decision->caller.is_past = true; /* a log has only the key's id */
    }
    decision_start(decision, step->problem);
    decider_flush(&simulation->decider);
    if (decision->receipt_key)
        note_receipt(simulation, step, decision);
    return decision;
}

const char *simulation_grant(struct simulation *simulation, struct arena *arena,
                             const struct trace_step *step, Ration__V1__Granted *granted)
{
    simulation_advance(simulation, step->at_ms);
    struct change change;
    const struct limit *limit;
    change_begin(&change, &simulation->registry, arena, step->at_ms);
    if (change_has_problem(change_grant(&change, step->grant, &limit)))
        return change.problem;
    change_commit(&change);
    const struct balance_update *update =
        balance_update_start(&simulation->decider, arena, limit, step->grant);
    decider_flush(&simulation->decider);
    *granted = (Ration__V1__Granted){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(granted)),
                                     update->balance, .repeated = !change.news_count};
    return NULL;
}

const char *simulation_find_orphan(struct simulation *simulation, struct arena *arena,
                                   const struct policy *policy)
{
    struct findings orphans = {.arena = arena};
    impact_orphans(&orphans, &simulation->directory, policy, simulation->clock.manual.wall_ms);
    if (orphans.count)
        return (const char *)orphans.lines[0].data;
    size_t cursor = 0;
    for (const struct account_credit *credit;
         (credit = map_next(&simulation->directory.credits, &cursor));) {
        uint64_t identity = load_integer(credit->name.data, sizeof identity);
        const struct limit *old = policy_find_identity(simulation->directory.policy, identity);
        if (!old || policy_find_identity(policy, identity))
            continue;
        struct cell cell;
        balance_cell_init(&cell, simulation->decider.session->store, credit->name);
        struct budget budget = {.state = simulation->decider.session->store->methods->peek(
                                    simulation->decider.session, &cell, arena)};
        prepaid.open(&budget);
        if (credit->credit.granted != (int64_t)budget.used)
            return arena_printf(arena,
                                "the policy would orphan a balance of %s; to rename that limit, "
                                "give it `stored_as`",
                                old->name.data);
    }
    return NULL;
}
