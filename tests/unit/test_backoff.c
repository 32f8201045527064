#include "support.h"

#include <ration.h>

#include <time.h>

static uint64_t wait_after(struct ration_backoff backoff, uint32_t tries, const char *retry_after)
{
    uint64_t wait_ms;
    assert_true(ration_should_retry(&backoff, tries, 429, retry_after, &wait_ms));
    return wait_ms;
}

TEST(one_second_doubles_to_a_minute)
{
    static const uint64_t seconds[] = {1, 2, 4, 8, 16, 32, 60, 60};
    for (uint32_t tries = 1; tries < 200; tries++)
        assert_int_equal(wait_after((struct ration_backoff){1000, 60000, 0, 200}, tries, NULL),
                         1000 * seconds[tries < 8 ? tries - 1 : 7]);
}

TEST(half_a_second_doubles_with_jitter_for_four_tries)
{
    struct ration_backoff backoff = {500, 0, 250, 4};
    uint64_t seen = 0;
    for (uint32_t i = 0; i < 600; i++) {
        uint64_t jitter_ms = wait_after(backoff, 1 + i % 3, NULL) - (500U << i % 3);
        assert_in_range(jitter_ms, 0, 250);
        seen |= 1U << jitter_ms / 51;
    }
    assert_int_equal(seen, 31);
    assert_false(ration_should_retry(&backoff, 4, 429, NULL, &seen));
}

TEST(only_429_and_5xx_are_retried)
{
    uint64_t wait_ms;
    for (long status = 0; status < 700; status++)
        assert_int_equal(
            ration_should_retry(&(struct ration_backoff){1, 0, 0, 9}, 1, status, "5", &wait_ms),
            status == 429 || (status >= 500 && status <= 599));
}

TEST(a_wait_is_never_less_than_retry_after_even_past_the_cap)
{
    struct ration_backoff backoff = {1000, 60000, 0, 9};
    assert_int_equal(wait_after(backoff, 1, " 3600"), 3600000);
    assert_int_equal(wait_after(backoff, 4, "2"), 8000);
    assert_int_equal(wait_after(backoff, 1, "soon"), 1000);
    assert_int_equal(wait_after(backoff, 1, "-5"), 1000);
    assert_true(wait_after(backoff, 1, "99999999999999999999999") > 1000000000000);
    char date[40];
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", gmtime(&(time_t){time(NULL) + 500}));
    assert_in_range(wait_after(backoff, 1, date), 440000, 500000);
}

TEST(a_low_limit_spreads_what_is_left)
{
    assert_int_equal(ration_pause_ms(NULL, 5), 0);
    assert_int_equal(ration_pause_ms("\"default\";r=117;t=42", 5), 0);
    assert_int_equal(ration_pause_ms("\"default\";r=0;t=42", 5), 42000);
    assert_int_equal(ration_pause_ms("\"a\";r=900;t=3000, \"b\";r=3;t=40", 5), 10000);
    assert_int_equal(ration_pause_ms("min;a=1;w=10;pk=:cj0w:", 5), 5000);
    assert_int_equal(ration_pause_ms("\"x\\\";r=0;t=9,\";r=50;t=9", 5), 0);
    assert_int_equal(ration_pause_ms("\"cut;r", 5), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_second_doubles_to_a_minute),
        cmocka_unit_test(half_a_second_doubles_with_jitter_for_four_tries),
        cmocka_unit_test(only_429_and_5xx_are_retried),
        cmocka_unit_test(a_wait_is_never_less_than_retry_after_even_past_the_cap),
        cmocka_unit_test(a_low_limit_spreads_what_is_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
