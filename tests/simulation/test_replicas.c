/* Three replicas under seeded faults, against a single server and against each bound of "What each
 * fault can let through" in docs/replicas.md. RATION_SEEDS says how many seeds each test gets. */
#include "replicas.h"

#include "../unit/support.h"
#include "base/memory.h"
#include "decide/recording.h"
#include "decide/settlement.h"
#include "fleet/counters/seen.h"
#include "fleet/counters/value.h"

#include <sodium.h>
#include <stdlib.h>

#define HOLDERS 4
#define LIMIT 90

/* Within a run, none of the first policy refills. */
static const char quotas[] = "limits:\n"
                             "  bucket: {rate: 1/day, burst: 90, routes: [/0]}\n"
                             "  log: {rate: 90/hour, routes: [/1]}\n"
                             "  month: {rate: 90/month, routes: [/2]}\n"
                             "  all: {rate: 1000000/month, per: global}\n";
static const char refilling[] =
    "limits:\n"
    "  bucket: {rate: 20/s, burst: 9, routes: [/0]}\n"
    "  log: {rate: 40/3s, routes: [/1]}\n"
    "  window: {rate: 25/2s, algorithm: fixed_window, routes: [/1, /2], per: global}\n";
static const char billing[] = "limits:\n"
                              "  month: {rate: 20/month, overage: wallet, record: true}\n"
                              "  wallet: {algorithm: prepaid}\n";
static const char *const holders[HOLDERS] = {"a", "b", "c", "d"};
static const char *const paths[] = {"/0", "/1", "/2"};
#define PATHS COUNT_OF(paths)

static struct machine own_machine;
static struct simulation model;
static struct simulated_replica replicas[REPLICAS];
static struct counts {
    unsigned admitted[HOLDERS][PATHS];
    unsigned admitted_total, degraded, unanswered, unavailable, in_flight;
    uint64_t longest_wait_ns;
} counts;

struct question {
    struct inbox_item item;
    struct arena arena;
    struct simulated_replica *replica;
    size_t holder, path;
    Call call;
    enum action action;
    struct patience patience;
    uint64_t asked_ns;
    const struct decision *decision; /* once it is answered */
    bool is_awaited;
};

static void note_answer(struct decision *decision)
{
    struct question *question = decision->context;
    bool is_allowed =
        decision->reply.outcome == OUTCOME(ALLOWED) && question->action == ACTION_CONSUME;
    counts.in_flight--;
    if (question->replica->machine.is_crashed) {
        counts.unanswered++;
    } else {
        counts.admitted[question->holder][question->path] += is_allowed;
        counts.admitted_total += is_allowed;
        counts.degraded += decision->reply.degraded;
        counts.unavailable += decision->reply.outcome == OUTCOME(UNAVAILABLE);
        counts.longest_wait_ns = MAX(counts.longest_wait_ns, world_now_ns - question->asked_ns);
        assert_true(!decision->reply.degraded || decision->reply.retry_after_ms <= 2000);
    }
    question->decision = decision;
    if (!question->is_awaited)
        arena_free(&question->arena);
}

static void start_question(struct inbox_item *item, struct decider *decider)
{
    struct question *question = CONTAINER_OF(item, struct question, item);
    struct decision *decision =
        decision_new(decider, &question->arena, &question->call, question->action);
    decision->done = note_answer;
    decision->context = question;
    decision->patience = &question->patience;
    decision_start(decision, NULL);
}

static struct question *ask(struct simulated_replica *replica, enum action action, size_t holder,
                            size_t path)
{
    struct arena arena = {0};
    struct question *question = arena_alloc(&arena, sizeof *question);
    *question = (struct question){
        {.start = start_question}, arena, replica, holder, path, RATION__V1__CALL__INIT, action,
        .asked_ns = world_now_ns};
    question->call.holder = to_wire(text_of(holders[holder]));
    question->call.path = to_wire(text_of(paths[path]));
    question->call.omit_response = true;
    counts.in_flight++;
    replica_send(replica, &question->item);
    return question;
}

static const struct decision *await_answer(struct question *question)
{
    for (question->is_awaited = true; !question->decision;)
        world_sleep(MS / 2);
    return question->decision;
}

static struct simulated_replica *any_replica(void)
{
    for (;;) {
        struct simulated_replica *replica = &replicas[chance(REPLICAS)];
        if (replica->is_running)
            return replica;
    }
}

/* About 500 calls a second, in bursts. */
static void load_for(uint64_t span_ms)
{
    for (uint64_t end_ns = world_now_ns + span_ms * MS; world_now_ns < end_ns;
         world_sleep(chance(16 * MS)))
        for (uint64_t calls = 1 + chance(7); calls > 0; calls--)
            ask(any_replica(), ACTION_CONSUME, chance(HOLDERS), chance(PATHS));
}

static bool is_calm(const struct simulated_replica *replica)
{
    for (unsigned i = 0; i < (fake_valkey.node_count > 1 ? LANE_COUNT : 1); i++)
        if (replica->fleet.partitions[i].verified_ns < world_now_ns - 200 * MS)
            return false;
    return !usage_total_bytes(&replica->local.counters->usage) &&
           replica->fleet.replica_count == REPLICAS;
}

static void await_calm(void)
{
    uint64_t end_ns = world_now_ns + 20000 * MS;
    /* For long enough that a late reply has come too. */
    for (unsigned calm_turns = 0; calm_turns < 6; world_sleep(50 * MS)) {
        bool is_all_calm = !counts.in_flight;
        for (size_t i = 0; i < REPLICAS; i++)
            is_all_calm &= is_calm(&replicas[i]);
        calm_turns = is_all_calm ? calm_turns + 1 : 0;
        assert_true(world_now_ns < end_ns);
    }
}

static uint64_t charged(size_t holder, size_t path, size_t limit)
{
    struct question *question = ask(any_replica(), ACTION_CHECK, holder, path);
    const struct decision *decision = await_answer(question);
    assert_false(decision->reply.degraded);
    uint64_t used = decision->matches[limit].budget.used;
    arena_free(&question->arena);
    return used;
}

/* Each counter has admitted at most `beyond` more than its limit, and has been charged for all that
 * it admitted, and for nothing else that was answered. */
static void assert_within(unsigned beyond)
{
    await_calm();
    for (size_t holder = 0; holder < HOLDERS; holder++) {
        for (size_t path = 0; path < PATHS; path++) {
            unsigned admitted = counts.admitted[holder][path];
            assert_in_range(admitted, 0, LIMIT + beyond);
            assert_in_range(charged(holder, path, 0), admitted, admitted + counts.unanswered);
        }
    }
    assert_in_range(charged(0, 0, 1), counts.admitted_total,
                    counts.admitted_total + counts.unanswered);
}

static void spend_all(void)
{
    for (unsigned i = 0; i < (size_t)LIMIT * HOLDERS * PATHS; i++) {
        ask(any_replica(), ACTION_CONSUME, i % HOLDERS, i / HOLDERS % PATHS);
        world_sleep(i % 24 ? 0 : 10 * MS);
    }
}

static unsigned any_node(void)
{
    return (unsigned)chance(fake_valkey.node_count);
}

static void take_down(unsigned node, uint64_t span_ms, const char *action)
{
    fake_node_break_connections(node);
    fake_valkey.nodes[node].down_until_ns = world_now_ns + span_ms * MS;
    if (action)
        fake_node_do(node, action);
}

static void for_each_seed(const char *policy, bool refuses_in_doubt, void (*scenario)(void))
{
    const char *given = getenv("RATION_SEEDS");
    for (unsigned number = 0; number < (given ? strtoul(given, NULL, 10) : 2); number++) {
        print_message("seed %u\r", number);
        chance_seed(number);
        counts = (struct counts){0};
        world_begin(&own_machine);
        fake_valkey_start(number % 2 ? MAX_NODES : 1);
        struct policy_report report = {0};
        simulation_init(&model, must(policy_parse("policy", text_of(policy), &report)));
        for (size_t i = 0; i < REPLICAS; i++) {
            replica_create(&replicas[i], &model.directory, holders[i]);
            replicas[i].machine.wall_skew_ms = (int64_t)chance(7200000) - 3600000;
            replica_boot(&replicas[i], refuses_in_doubt);
        }
        await_calm();
        scenario();
        for (size_t i = 0; i < REPLICAS; i++)
            replica_destroy(&replicas[i]);
        simulation_free(&model);
        fake_valkey_stop();
    }
}

#define SCENARIO(name, policy, refuses_in_doubt)              \
    static void name##_once(void);                            \
    TEST(name)                                                \
    {                                                         \
        for_each_seed(policy, refuses_in_doubt, name##_once); \
    }                                                         \
    static void name##_once(void)

SCENARIO(each_answer_is_a_single_servers_through_lost_replies_and_losses_of_data, refilling, false)
{
    uint64_t last_ms = 0;
    for (unsigned call = 0; call < 500; call++) {
        fake_valkey.lost_replies_per_mille = 3;
        if (call % 100 == 50)
            fake_node_do(any_node(), "save");
        if (call % 100 == 99) {
            fake_valkey.lost_replies_per_mille = 0;
            take_down(any_node(), chance(300), chance(3) ? "roll_back" : "empty");
            await_calm();
        }
        enum action action = chance(4) ? ACTION_CONSUME : (enum action)chance(ACTION_COUNT);
        struct question *question = ask(any_replica(), action, chance(2), chance(PATHS));
        question->patience.deadline_ns = world_now_ns + 2000 * MS;
        const Decision *got = &await_answer(question)->reply;
        assert_false(got->degraded);
        assert_true(got->decided_at_ms >= last_ms);
        last_ms = got->decided_at_ms;
        struct trace_step step = {got->decided_at_ms, action, .call = &question->call};
        const Decision *expected = &simulation_decide(&model, &question->arena, &step)->reply;
        assert_true(text_equal(message_bytes(&question->arena, got),
                               message_bytes(&question->arena, expected)));
        arena_free(&question->arena);
        world_sleep(2 * MS + chance(10 * MS));
    }
}

SCENARIO(a_distant_valkey_with_slow_moments_is_exact, quotas, false)
{
    fake_valkey.latency_ns = 3 * MS / 2;
    for (int moment = 0; moment < 8; moment++) {
        load_for(200);
        fake_valkey.nodes[any_node()].paused_until_ns = world_now_ns + chance(100 * MS);
    }
    spend_all();
    assert_within(0);
    assert_int_equal(counts.admitted_total, (size_t)LIMIT * HOLDERS * PATHS);
    assert_int_equal(counts.degraded + counts.unavailable, 0);
}

SCENARIO(a_replica_that_pauses_or_dies_lets_nothing_through, quotas, false)
{
    for (int fault = 0; fault < 4; fault++) {
        load_for(300);
        struct simulated_replica *replica = any_replica();
        if (chance(2)) {
            replica->machine.paused_until_ns = world_now_ns + chance(300 * MS);
            continue;
        }
        replica_crash(replica);
        load_for(200);
        replica->machine.wall_skew_ms += 86400000;
        replica_boot(replica, false);
    }
    spend_all();
    assert_within(0);
    assert_int_equal(counts.degraded, 0);
}

SCENARIO(a_broken_connection_charges_no_call_twice, quotas, false)
{
    fake_valkey.lost_replies_per_mille = 10;
    load_for(1500);
    fake_valkey.lost_replies_per_mille = 0;
    assert_within(0);
}

static void have_outages(void)
{
    for (int outage = 0; outage < 2; outage++) {
        load_for(100 + chance(400));
        unsigned node = any_node();
        uint64_t span_ms = 300 + chance(1500);
        if (chance(2))
            fake_valkey.nodes[node].paused_until_ns = world_now_ns + span_ms * MS;
        else
            take_down(node, span_ms, NULL);
        load_for(span_ms);
    }
    load_for(500);
}

SCENARIO(an_outage_lets_under_one_more_limit_through_and_is_charged_afterwards, quotas, false)
{
    have_outages();
    assert_within(LIMIT + REPLICAS - 1);
    assert_true(counts.degraded > 0);
    assert_in_range(counts.longest_wait_ns, 0, 1000 * MS);
}

SCENARIO(with_refuse_an_outage_lets_nothing_through, quotas, true)
{
    have_outages();
    replicas[0].machine.cut_off_until_ns = world_now_ns + 1500 * MS;
    spend_all();
    assert_within(0);
    assert_true(counts.unavailable > 0);
}

SCENARIO(a_replica_that_is_cut_off_adds_only_its_share, quotas, false)
{
    load_for(200);
    replicas[0].machine.cut_off_until_ns = world_now_ns + 3000 * MS;
    load_for(1200);
    for (int round = 0; round < 3; round++)
        spend_all();
    assert_within(LIMIT / REPLICAS);
    assert_true(counts.admitted_total > (size_t)LIMIT * HOLDERS * PATHS);
}

SCENARIO(a_restart_with_a_fast_clock_in_an_outage_is_charged_what_it_admitted, quotas, false)
{
    for (unsigned node = 0; node < fake_valkey.node_count; node++)
        take_down(node, 1500, NULL);
    load_for(200);
    replica_crash(&replicas[0]);
    /* As after a reboot, which takes its downtime from the wall clock. */
    replicas[0].saved_clock_offset_ns += 600000 * (int64_t)MS;
    replica_boot(&replicas[0], false);
    load_for(400);
    assert_within(0);
}

SCENARIO(what_valkey_loses_is_put_back_before_any_replica_decides_on_it, quotas, true)
{
    for (int loss = 0; loss < 3; loss++) {
        unsigned node = any_node();
        load_for(100);
        fake_node_do(node, "save");
        load_for(chance(400));
        /* A loss that comes between a commit and its reply is no replica's to know. */
        while (counts.in_flight)
            world_sleep(MS);
        if (chance(4))
            take_down(node, chance(100), chance(3) ? "roll_back" : "empty");
        else
            fake_node_do(node, "empty");
        load_for(400);
    }
    spend_all();
    assert_within(0);
}

SCENARIO(a_step_of_valkeys_clock_refills_only_that_time,
         "limits: {api: {rate: 90/hour, algorithm: token_bucket}}", false)
{
    spend_all();
    await_calm();
    fake_valkey.clock_step_ms = 10L * 40000;
    await_calm();
    spend_all();
    await_calm();
    assert_int_equal(counts.admitted_total, (LIMIT + 10) * HOLDERS);
    fake_valkey.clock_step_ms = 0;
    spend_all();
    await_calm();
    assert_int_equal(counts.admitted_total, (LIMIT + 10) * HOLDERS);
}

SCENARIO(a_call_is_answered_before_its_deadline_or_dropped_if_it_is_cancelled, quotas, false)
{
    for (unsigned node = 0; node < fake_valkey.node_count; node++)
        fake_valkey.nodes[node].paused_until_ns = world_now_ns + 600 * MS;
    struct question *hurried = ask(&replicas[0], ACTION_CONSUME, 0, 0),
                    *patient = ask(&replicas[0], ACTION_CONSUME, 0, 0);
    struct question *cancelled = ask(&replicas[0], ACTION_CONSUME, 1, 1);
    hurried->patience.deadline_ns = world_now_ns + 20 * MS;
    patient->patience.deadline_ns = world_now_ns + 900 * MS;
    assert_true(await_answer(hurried)->reply.degraded);
    assert_in_range(world_now_ns - hurried->asked_ns, 15 * MS, 20 * MS);
    cancelled->patience.is_cancelled = true;
    assert_false(await_answer(patient)->reply.degraded);
    assert_within(0);
    assert_int_equal(counts.admitted_total, 2);
    arena_free(&hurried->arena);
    arena_free(&patient->arena);
}

static const char in_flight[] = "limits:\n"
                                "  slots: {concurrent: 3000}\n"
                                "  tokens: {rate: 1000000/month, unit: tokens}\n";

struct report {
    struct inbox_item item;
    Settlement request;
    struct settlement settlement;
    bool is_done;
};

static void note_settled(struct settlement *settlement)
{
    CONTAINER_OF(settlement, struct report, settlement)->is_done = true;
}

static void start_report(struct inbox_item *item, struct decider *decider)
{
    struct report *report = CONTAINER_OF(item, struct report, item);
    report->settlement.decider = decider;
    settlement_start(&report->settlement);
}

/* Settles an allowed Consume at one token, on the replica that answered it. */
static struct report *settle(struct question *question)
{
    struct report *report = arena_alloc(&question->arena, sizeof *report);
    *report = (struct report){
        {.start = start_report},
        RATION__V1__SETTLEMENT__INIT,
        {.arena = &question->arena, .request = &report->request, .done = note_settled}};
    report->request.receipt = question->decision->reply.receipt;
    Ration__V1__Call__CostEntry *cost = MESSAGE_ADD(&question->arena, &report->request, cost,
                                                    ration__v1__call__cost_entry__descriptor);
    cost->key = to_wire(TEXT("tokens"));
    cost->value = 1;
    replica_send(question->replica, &report->item);
    return report;
}

/* A gateway whose requests last from no time to some 100 ms. */
static void serve_requests_for(uint64_t span_ms)
{
    struct {
        struct question *question;
        struct report *report;
    } requests[24] = {0};
    uint64_t end_ns = world_now_ns + span_ms * MS;
    for (size_t open_count = 0; open_count || world_now_ns < end_ns; world_sleep(chance(MS))) {
        size_t i = chance(COUNT_OF(requests));
        struct question *question = requests[i].question;
        const struct report *report = requests[i].report;
        if (!question && world_now_ns < end_ns) {
            requests[i].question = ask(any_replica(), ACTION_CONSUME, chance(HOLDERS), 0);
            requests[i].question->is_awaited = true;
            open_count++;
        } else if (!question || !question->decision) {
            continue;
        } else if (!report) {
            assert_int_equal(question->decision->reply.outcome, OUTCOME(ALLOWED));
            requests[i].report = settle(question);
        } else if (report->is_done) {
            assert_null(report->settlement.failure);
            assert_int_equal(report->settlement.reply.result, SETTLED_AS(SETTLED));
            arena_free(&question->arena);
            memset(&requests[i], 0, sizeof *requests);
            open_count--;
        }
    }
}

static void settle_through_stalls(void)
{
    for (int stall = 0; stall < 4; stall++) {
        fake_valkey.nodes[any_node()].paused_until_ns =
            world_now_ns + (150 + chance(stall % 2 ? 1500 : 400)) * MS;
        serve_requests_for(stall % 2 ? 1800 : 700);
        await_calm();
    }
    assert_true(counts.degraded > 0);
    for (size_t holder = 0; holder < HOLDERS; holder++) {
        assert_int_equal(charged(holder, 0, 0), 0);
        assert_int_equal(charged(holder, 0, 1), counts.admitted[holder][0]);
    }
}

SCENARIO(each_receipt_is_settled_and_its_slot_freed_through_stalls, in_flight, false)
{
    settle_through_stalls();
}

SCENARIO(each_receipt_with_a_total_is_settled_once_through_stalls,
         "limits: {slots: {concurrent: 3000}, tokens: {rate: 1000000/month, unit: tokens, record: "
         "true}}",
         false)
{
    settle_through_stalls();
    for (size_t holder = 0; holder < HOLDERS; holder++) {
        struct question *question = ask(any_replica(), ACTION_CHECK, holder, 0);
        const struct cell *cell = await_answer(question)->matches[1].meter->totals;
        struct totals totals = totals_read(
            &question->arena, seen_peek(&(struct store_session){&question->replica->fleet.store},
                                        cell, &question->arena));
        assert_int_equal(totals.items->used, counts.admitted[holder][0]);
        arena_free(&question->arena);
    }
}

SCENARIO(a_call_that_was_written_in_part_is_not_refused_for_its_own_slot,
         "limits: {slots: {concurrent: 1, routes: [/0]}, all: {rate: 1000000/month, per: global}}",
         false)
{
    fake_valkey.latency_ns = MS;
    for (uint64_t after_ns = 0; after_ns < 8 * MS; after_ns += MS / 2) {
        /* Its holds lapse while it is paused, and another replica takes the shared counter. */
        struct question *paused = ask(&replicas[0], ACTION_CONSUME, chance(HOLDERS), 0);
        paused->is_awaited = true;
        paused->patience.deadline_ns = world_now_ns + 2000 * MS;
        world_sleep(after_ns);
        replicas[0].machine.paused_until_ns = world_now_ns + 140 * MS;
        ask(&replicas[1], ACTION_CONSUME, 1, 1);
        assert_int_equal(await_answer(paused)->reply.outcome, OUTCOME(ALLOWED));
        for (const struct report *report = settle(paused); !report->is_done;)
            world_sleep(MS);
        arena_free(&paused->arena);
        await_calm();
    }
}

SCENARIO(a_call_that_is_cancelled_on_its_way_to_valkey_holds_no_slot, in_flight, false)
{
    for (unsigned node = 0; node < fake_valkey.node_count; node++)
        fake_valkey.nodes[node].paused_until_ns = world_now_ns + 400 * MS;
    struct question *cancelled = ask(&replicas[0], ACTION_CONSUME, 0, 0);
    ask(&replicas[0], ACTION_CONSUME, 0, 0)->patience.deadline_ns = world_now_ns + 900 * MS;
    world_sleep(10 * MS);
    cancelled->patience.is_cancelled = true;
    await_calm();
    assert_int_equal(charged(0, 0, 0), 1);
}

SCENARIO(a_repeat_of_a_degraded_call_is_not_charged_as_valkey_returns, quotas, false)
{
    for (unsigned node = 0; node < fake_valkey.node_count; node++)
        fake_valkey.nodes[node].paused_until_ns = world_now_ns + 24 * MS;
    ask(&replicas[0], ACTION_CHECK, 1, 1);
    world_sleep(5 * MS);
    for (int tries = 0; tries < 2; tries++) {
        struct question *question = ask(&replicas[0], ACTION_CONSUME, 0, 0);
        question->call.idempotency_key = to_wire(TEXT("once"));
        question->patience.deadline_ns = world_now_ns + (tries ? 900 : 20) * MS;
        assert_int_equal(await_answer(question)->is_repeat, tries);
        arena_free(&question->arena);
    }
    await_calm();
    assert_int_equal(charged(0, 0, 0), 1);
}

#define GRANTED 100000

static void grant_to_all(void)
{
    for (size_t i = 0; i < HOLDERS; i++) {
        struct arena arena = {0};
        Credit credit = {PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(credit)),
                         to_wire(text_of(holders[i])), .limit = to_wire(TEXT("wallet")),
                         .amount = GRANTED, .id = to_wire(TEXT("x"))};
        assert_null(simulation_grant(&model, &arena, &(struct trace_step){.grant = &credit},
                                     &(Ration__V1__Granted){0}));
        arena_free(&arena);
    }
}

/* Each total is the number of its allowed calls, and each balance has paid what its total says. */
static void assert_books_add_up(void)
{
    await_calm();
    for (size_t holder = 0; holder < HOLDERS; holder++) {
        struct question *question = ask(any_replica(), ACTION_CHECK, holder, 0);
        const struct decision *decision = await_answer(question);
        const struct cell *cell = decision->matches[0].meter->totals;
        struct totals totals = totals_read(
            &question->arena, seen_peek(&(struct store_session){&question->replica->fleet.store},
                                        cell, &question->arena));
        const unsigned *admitted = counts.admitted[holder];
        assert_int_equal(totals.count, 1);
        assert_int_equal(totals.items->used, admitted[0] + admitted[1] + admitted[2]);
        assert_int_equal(decision->matches[1].state.remaining, GRANTED - totals.items->prepaid);
        assert_true(totals.items->prepaid > 0);
        arena_free(&question->arena);
    }
}

SCENARIO(totals_and_balances_are_exact_through_outages_and_lost_replies, billing, false)
{
    grant_to_all();
    fake_valkey.lost_replies_per_mille = 5;
    have_outages();
    fake_valkey.lost_replies_per_mille = 0;
    assert_true(counts.degraded > 0);
    assert_books_add_up();
}

SCENARIO(totals_and_balances_are_exact_after_a_loss_that_one_replica_has_slept_through, billing,
         false)
{
    grant_to_all();
    load_for(500);
    await_calm();
    replicas[0].machine.cut_off_until_ns = world_now_ns + 4000 * MS;
    take_down(any_node(), 100, "empty");
    load_for(5000);
    assert_books_add_up();
}

SCENARIO(totals_and_balances_are_paid_once_by_a_replica_that_dies_while_it_pays, billing, false)
{
    grant_to_all();
    load_for(500);
    fake_valkey.latency_ns = 4 * MS;
    for (int outage = 0; outage < 6; outage++) {
        await_calm();
        for (unsigned node = 0; node < fake_valkey.node_count; node++)
            take_down(node, 1000, NULL);
        load_for(300);
        world_sleep(700 * MS);
        struct simulated_replica *replica = any_replica();
        while (replica->fleet.partitions[HOME_LANE].verified_ns < world_now_ns - 200 * MS)
            world_sleep(MS);
        world_sleep(chance(40 * MS));
        replica_crash(replica);
        replica_boot(replica, false);
    }
    assert_books_add_up();
}

TEST(a_damaged_backlog_is_not_read)
{
    struct arena arena = {0};
    const struct instant now = {ORIGIN_MS, ORIGIN_MS};
    const struct backlog sound = {
        &token_bucket, {5, 60000, .capacity = 5}, 3, .view = {TEXT("x"), ORIGIN_MS + 1}};
    struct backlog damaged[] = {sound, sound, sound, sound, sound, sound}, read;
    damaged[0].rate.count = 0;
    damaged[1].rate.period_ms = 0;
    damaged[2].replica_count = 0;
    damaged[3].rate.calendar = CALENDAR_YEAR + 1;
    damaged[4].rate.zone = &(struct zone){&(struct zone_offset){0, INT64_MIN}, 1};
    damaged[5].rate.anchor_ms = INT64_MAX;
    assert_true(backlog_read(&arena, backlog_write(&arena, &sound, now, now).tail, &read));
    for (size_t i = 0; i < COUNT_OF(damaged); i++)
        assert_false(
            backlog_read(&arena, backlog_write(&arena, &damaged[i], now, now).tail, &read));
    arena_free(&arena);
}

TEST(a_value_with_the_version_of_a_turn_is_not_read)
{
    const char zeros[VERSION_BYTES + EXPIRY_BYTES + 1] = {0};
    assert_false(value_read_head((struct text){zeros, sizeof zeros}, &(struct value_head){0}));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_damaged_backlog_is_not_read),
        cmocka_unit_test(a_value_with_the_version_of_a_turn_is_not_read),
        cmocka_unit_test(totals_and_balances_are_exact_through_outages_and_lost_replies),
        cmocka_unit_test(
            totals_and_balances_are_exact_after_a_loss_that_one_replica_has_slept_through),
        cmocka_unit_test(totals_and_balances_are_paid_once_by_a_replica_that_dies_while_it_pays),
        cmocka_unit_test(each_answer_is_a_single_servers_through_lost_replies_and_losses_of_data),
        cmocka_unit_test(a_distant_valkey_with_slow_moments_is_exact),
        cmocka_unit_test(a_replica_that_pauses_or_dies_lets_nothing_through),
        cmocka_unit_test(a_broken_connection_charges_no_call_twice),
        cmocka_unit_test(an_outage_lets_under_one_more_limit_through_and_is_charged_afterwards),
        cmocka_unit_test(with_refuse_an_outage_lets_nothing_through),
        cmocka_unit_test(a_replica_that_is_cut_off_adds_only_its_share),
        cmocka_unit_test(a_restart_with_a_fast_clock_in_an_outage_is_charged_what_it_admitted),
        cmocka_unit_test(what_valkey_loses_is_put_back_before_any_replica_decides_on_it),
        cmocka_unit_test(a_step_of_valkeys_clock_refills_only_that_time),
        cmocka_unit_test(a_call_is_answered_before_its_deadline_or_dropped_if_it_is_cancelled),
        cmocka_unit_test(each_receipt_is_settled_and_its_slot_freed_through_stalls),
        cmocka_unit_test(each_receipt_with_a_total_is_settled_once_through_stalls),
        cmocka_unit_test(a_call_that_was_written_in_part_is_not_refused_for_its_own_slot),
        cmocka_unit_test(a_call_that_is_cancelled_on_its_way_to_valkey_holds_no_slot),
        cmocka_unit_test(a_repeat_of_a_degraded_call_is_not_charged_as_valkey_returns),
    };
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* no test can follow one whose threads are left behind */
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failures = sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
    arena_drop_spares();
    return failures;
}
