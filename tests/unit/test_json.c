/* What no served message has yet. */
#include "support.h"
#include "wire/admin.h"
#include "wire/json.h"

static const char *round_trip(struct arena *arena, const char *json)
{
    const char *problem;
    const void *message = json_decode(arena, &DESCRIPTOR_OF(membership), text_of(json), &problem);
    struct buffer out = {.arena = arena};
    if (message)
        json_encode(&out, message);
    return message ? strstr(buffer_string(&out), "\"clockLeadMs\"") : problem;
}

TEST(a_signed_integer_is_read_as_a_number_or_a_string_within_its_range)
{
    static const char *const cases[][2] = {
        {"{\"clockLeadMs\":-5}", "\"clockLeadMs\":-5}"},
        {"{\"clockLeadMs\":\"-5e2\"}", "\"clockLeadMs\":-500}"},
        {"{\"clockLeadMs\":7.0}", "\"clockLeadMs\":7}"},
        {"{\"clockLeadMs\":\"-9223372036854775808\"}", "\"clockLeadMs\":-9007199254740991}"},
        {"{\"clockLeadMs\":\"9223372036854775808\"}",
         "clockLeadMs: expected a whole number from -2^63 to 2^63 - 1"},
        {"{\"clockLeadMs\":-0.5}", "clockLeadMs: expected a whole number from -2^63 to 2^63 - 1"},
        {"{\"replicaCount\":-1}", "replicaCount: expected a whole number from 0 to 2^32 - 1"},
    };
    struct arena arena = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(round_trip(&arena, cases[i][0]), cases[i][1]);
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signed_integer_is_read_as_a_number_or_a_string_within_its_range)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
