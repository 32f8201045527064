/* Seeded random calls through the whole decision code, held against simple models. */
#include "support.h"

#include "base/memory.h"
#include "replay/simulation.h"

#include <sodium.h>

#define SEEDS 120
#define CALLS 400
#define START_MS 1798761600000

enum kind {
    BUCKET,
    FIXED,
    SLIDING
};

struct model {
    enum kind kind;
    uint64_t count, period_ms, capacity;
};

struct world {
    struct simulation simulation;
    struct arena arena;
    struct model numbers;
    uint64_t now_ms;
    struct {
        uint64_t at_ms, cost;
    } admitted[2 * CALLS];
    size_t admitted_count;
};

static struct model random_numbers(enum kind kind, uint64_t period_ms)
{
    static const uint64_t scales[] = {5, 50, 3000, 999999999999999};
    uint64_t scale = scales[below(COUNT_OF(scales))];
    uint64_t count = 1 + below(scale);
    return (struct model){kind, count, period_ms, kind == BUCKET ? 1 + below(scale) : count};
}

/* `other` is a second limit, which only calls that cost something in its unit can use up. */
static struct policy *policy_of(struct world *world)
{
    const struct model *numbers = &world->numbers;
    const char *rest = numbers->kind == BUCKET
                           ? arena_printf(&world->arena, "burst: %lu", numbers->capacity)
                       : numbers->kind == FIXED ? "algorithm: fixed_window"
                                                : "algorithm: sliding_window";
    const char *text = arena_printf(
        &world->arena,
        "limits: {main: {rate: %lu/%lums, %s}, other: {rate: 1000/3650d, unit: other}}",
        numbers->count, numbers->period_ms, rest);
    return must(policy_parse("test", text_of(text), &(struct policy_report){0}));
}

static const Decision *ask(struct world *world, enum action action, uint64_t cost,
                           uint64_t other_cost)
{
    Call *call = message_new(&world->arena, &ration__v1__call__descriptor);
    call->holder = to_wire(TEXT("a"));
    call->omit_response = true;
    call_add_cost(&world->arena, call, TEXT("requests"), cost);
    call_add_cost(&world->arena, call, TEXT("other"), other_cost);
    struct trace_step step = {.at_ms = world->now_ms, .action = action, .call = call};
    return &simulation_decide(&world->simulation, &world->arena, &step)->reply;
}

static uint64_t left(struct world *world, size_t limit)
{
    return ask(world, ACTION_CHECK, 1, 0)->limits[limit]->remaining;
}

static const Decision *consume(struct world *world, uint64_t cost)
{
    const Decision *decision = ask(world, ACTION_CONSUME, cost, 0);
    if (decision->outcome == OUTCOME(ALLOWED)) {
        world->admitted[world->admitted_count].at_ms = world->now_ms;
        world->admitted[world->admitted_count++].cost = cost;
    }
    return decision;
}

static uint64_t random_cost(const struct world *world)
{
    return 1 + below(below(4) ? world->numbers.capacity / 20 + 1 : world->numbers.capacity);
}

static void for_random_histories(void (*step)(struct world *world))
{
    for (uint64_t number = 0; number < SEEDS; number++) {
        seed = number;
        static struct world world;
        world = (struct world){.numbers = random_numbers(number % 3, 1 + below(100000)),
                               .now_ms = START_MS + below(1000000)};
        simulation_init(&world.simulation, policy_of(&world));
        for (size_t i = 0; i < CALLS; i++) {
            world.now_ms +=
                below(3) ? below(world.numbers.period_ms / (below(20) ? 40 : 1) + 2) : 0;
            step(&world);
        }
        simulation_free(&world.simulation);
        arena_free(&world.arena);
    }
}

/* What the definition leaves, if a charge in a sliding window counts for `extra_ms` longer. */
static uint64_t model_left(const struct world *world, uint64_t extra_ms)
{
    const struct model *numbers = &world->numbers;
    uint128_t used = 0; /* in tokens times period_ms */
    for (size_t i = 0; i < world->admitted_count; i++) {
        uint64_t at_ms = world->admitted[i].at_ms;
        uint64_t next_ms =
            i + 1 < world->admitted_count ? world->admitted[i + 1].at_ms : world->now_ms;
        bool counts = numbers->kind == BUCKET ||
                      (numbers->kind == FIXED
                           ? at_ms / numbers->period_ms == world->now_ms / numbers->period_ms
                           : at_ms + numbers->period_ms + extra_ms > world->now_ms);
        used += counts ? (uint128_t)world->admitted[i].cost * numbers->period_ms : 0;
        if (numbers->kind == BUCKET)
            used -= MIN(used, (uint128_t)(next_ms - at_ms) * numbers->count);
    }
    uint128_t whole = (uint128_t)numbers->capacity * numbers->period_ms;
    return (uint64_t)((whole - MIN(whole, used)) / numbers->period_ms);
}

static void compare_with_model(struct world *world)
{
    bool is_coarse = world->numbers.kind == SLIDING && world->numbers.count > 1000;
    uint64_t remaining = left(world, 0);
    assert_in_range(remaining, model_left(world, is_coarse ? world->numbers.period_ms / 500 : 0),
                    model_left(world, 0));
    uint64_t cost = random_cost(world);
    assert_int_equal(consume(world, cost)->outcome == OUTCOME(ALLOWED), cost <= remaining);
}

TEST(no_algorithm_admits_more_or_less_than_its_definition)
{
    for_random_histories(compare_with_model);
}

static void refuse_by_either_limit(struct world *world)
{
    uint64_t before[] = {left(world, 0), left(world, 1)};
    uint64_t costs[] = {random_cost(world), below(8) ? 1 : 500 + below(1000)};
    bool is_allowed = ask(world, ACTION_CONSUME, costs[0], costs[1])->outcome == OUTCOME(ALLOWED);
    assert_int_equal(is_allowed, costs[0] <= before[0] && costs[1] <= before[1]);
    for (size_t limit = 0; limit < 2; limit++)
        assert_int_equal(left(world, limit), before[limit] - (is_allowed ? costs[limit] : 0));
}

TEST(a_refusal_charges_nothing)
{
    for_random_histories(refuse_by_either_limit);
}

static void change_numbers(struct world *world)
{
    uint64_t period_ms =
        world->numbers.kind == BUCKET ? 1 + below(100000) : world->numbers.period_ms;
    world->numbers = random_numbers(world->numbers.kind, period_ms);
    directory_set_policy(&world->simulation.directory, policy_of(world));
}

static void wait_as_told(struct world *world)
{
    if (!below(50))
        change_numbers(world);
    if (!below(50))
        ask(world, ACTION_CHARGE, 2 * random_cost(world), 0);
    uint64_t cost = random_cost(world);
    uint64_t wait_ms = consume(world, cost)->retry_after_ms;
    if (!wait_ms || world->now_ms + wait_ms > 100 * START_MS)
        return;
    world->now_ms += wait_ms - 1;
    assert_int_equal(consume(world, cost)->retry_after_ms, 1);
    world->now_ms++;
    assert_int_equal(consume(world, cost)->outcome, OUTCOME(ALLOWED));
}

TEST(waiting_as_told_passes_and_no_sooner)
{
    for_random_histories(wait_as_told);
}

static void change_and_change_back(struct world *world)
{
    consume(world, random_cost(world));
    if (below(10))
        return;
    struct model first = world->numbers;
    uint64_t spent = first.capacity - left(world, 0);
    change_numbers(world);
    assert_int_equal(left(world, 0), world->numbers.capacity - MIN(spent, world->numbers.capacity));
    world->numbers = first;
    directory_set_policy(&world->simulation.directory, policy_of(world));
    assert_int_equal(left(world, 0), first.capacity - spent);
}

TEST(a_change_of_numbers_never_refills)
{
    for_random_histories(change_and_change_back);
}

static void refund_some(struct world *world)
{
    consume(world, random_cost(world));
    uint64_t before = left(world, 0);
    uint64_t cost = below(3) ? 0 : random_cost(world);
    uint64_t expected = MIN(before + cost, world->numbers.capacity);
    assert_int_equal(ask(world, ACTION_REFUND, cost, 0)->limits[0]->remaining, expected);
    assert_int_equal(left(world, 0), expected);
}

TEST(a_refund_gives_back_its_cost_up_to_a_whole_budget)
{
    for_random_histories(refund_some);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_algorithm_admits_more_or_less_than_its_definition),
        cmocka_unit_test(a_refusal_charges_nothing),
        cmocka_unit_test(waiting_as_told_passes_and_no_sooner),
        cmocka_unit_test(a_change_of_numbers_never_refills),
        cmocka_unit_test(a_refund_gives_back_its_cost_up_to_a_whole_budget),
    };
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
