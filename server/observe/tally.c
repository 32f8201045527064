#include "observe/tally.h"

#include "base/log.h"
#include "base/memory.h"
#include "decide/meter.h"

const uint64_t latency_bounds_ns[LATENCY_BUCKETS - 1] = {
    10000, 25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 5000000, 20000000, 100000000,
};

void tally_free(struct tally *tally)
{
    arena_free(&tally->arena);
}

/* With one writer, this needs no locked instruction. */
static void add(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

void tally_event(struct tally *tally, enum event event)
{
    add(&tally->events[event], 1);
}

void tally_events(struct tally *tally, enum event event, uint64_t count)
{
    add(&tally->events[event], count);
}

/* Only names from the policy become series, so callers cannot add any. */
static struct series *find_series(struct tally *tally, const struct plan *plan,
                                  const struct limit *limit)
{
    uint64_t identities[] = {plan ? plan->identity : 0, limit ? limit->identity : 0};
    struct text key = {(const char *)identities, sizeof identities};
    /* The identities are hashes already. */
    struct series **recent =
        &tally->recent[(identities[0] ^ identities[1]) % COUNT_OF(tally->recent)];
    if (*recent && memcmp((*recent)->key.data, identities, sizeof identities) == 0)
        return *recent;
    struct series *series = *recent = map_find(&tally->series, key);
    if (series)
        return series;
    struct arena *arena = tally->series.arena = &tally->arena;
    series = ARENA_NEW(arena, struct series, 1);
    series->key = arena_copy(arena, key);
    series->plan = arena_copy(arena, plan ? plan->name : TEXT(""));
    series->limit = arena_copy(arena, limit ? limit->name : TEXT(""));
    series->limit_identity = identities[1];
    map_put(&tally->series, series);
    return series;
}

static bool misses_a_unit(const struct decision *decision)
{
    size_t count = decision->match_count + decision->unlimited_count;
    for (size_t i = 0; i < decision->call->n_cost; i++) {
        struct text unit = from_wire(decision->call->cost[i]->key);
        size_t match = 0;
        while (match < count && !text_equal(decision->matches[match].limit->unit, unit))
            match++;
        if (match == count && map_find(&decision->policy->units, unit))
            return true;
    }
    return !count;
}

void tally_unit(struct tally *tally, const struct policy *policy, struct text unit)
{
    if (map_find(&policy->units, unit) || text_is(unit, REQUESTS_UNIT))
        return;
    tally_event(tally, EVENT_UNKNOWN_UNIT);
    log_warning("a call has a cost in the unit \"%.*s\", which no limit counts", TEXT_ARG(unit));
}

static void note_surprises(struct tally *tally, const struct decision *decision)
{
    const Call *call = decision->call;
    if (decision->caller.terms.unknown_plan.size) {
        tally_event(tally, EVENT_UNKNOWN_PLAN);
        log_warning("a call names the plan \"%.*s\", which the policy does not declare",
                    TEXT_ARG(decision->caller.terms.unknown_plan));
    }
    for (size_t i = 0; i < call->n_cost; i++)
        tally_unit(tally, decision->policy, from_wire(call->cost[i]->key));
    if (decision_traits(decision)->is_correction && misses_a_unit(decision)) {
        tally_event(tally, EVENT_UNMATCHED_SETTLEMENT);
        log_warning("a Charge or Refund touched no limit for a unit of its cost; %s",
                    decision->caller.kind == CALLER_INVALID_KEY
                        ? "its key is not valid, and never was or has been deleted"
                        : "it needs the holder, key_id, org, plan, host, method, path and "
                          "attributes of the call that it settles");
    }
    if (decision_traits(decision)->gives_back && call->charged_at_ms &&
        call->charged_at_ms <= decision->now.wall_ms / 1000)
        log_warning("a Refund gave nothing back; its charged_at_ms seems to be in seconds");
    if (decision->gate_outcome == OUTCOME(RATE_LIMITED))
        log_warning("refused a call of \"%.*s\": %s", TEXT_ARG(decision->caller.holder),
                    decision->gate_reason);
    if (decision->answer && !decision->has_room_for_answer) {
        tally_event(tally, EVENT_ANSWER_NOT_KEPT);
        log_warning("no memory is left to remember answers, so a retry may be charged again; "
                    "raise --max-memory");
    }
}

static enum limit_result result_of(const struct decision *decision, const struct match *match)
{
    if (match->state.exceeded)
        return match->state.shadow ? LIMIT_SHADOW_REFUSED : LIMIT_REFUSED;
    return decision->refuser || decision->reply.outcome == OUTCOME(UNAVAILABLE)
               ? LIMIT_REFUSED_ELSEWHERE
               : LIMIT_ALLOWED;
}

void tally_decision(struct tally *tally, const struct decision *decision)
{
    if (decision->transaction.doubt.cause)
        tally_event(tally, EVENT_DEGRADED);
    if (decision->is_repeat) {
        tally_event(tally, EVENT_REPEAT);
        return;
    }
    const struct plan *plan = decision->caller.terms.own.plan;
    add(&find_series(tally, plan, NULL)->outcomes[decision->action][decision->reply.outcome], 1);
    if (decision->problem)
        return;
    for (size_t i = 0; decision->action == ACTION_CONSUME && i < decision->match_count; i++) {
        const struct match *match = &decision->matches[i];
        add(&find_series(tally, plan, match->limit)->results[result_of(decision, match)], 1);
        if (match->meter && match->meter->has_started_ban)
            tally_event(tally, EVENT_BAN);
    }
    note_surprises(tally, decision);
}

void tally_latency(struct tally *tally, enum protocol protocol, uint64_t latency_ns, uint64_t calls)
{
    size_t bucket = 0;
    while (bucket < LATENCY_BUCKETS - 1 && latency_ns > latency_bounds_ns[bucket])
        bucket++;
    add(&tally->latency[protocol].buckets[bucket], calls);
    add(&tally->latency[protocol].sum_ns, latency_ns * calls);
}
