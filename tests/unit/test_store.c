#include "support.h"

#include "base/memory.h"
#include "limit/algorithm.h"
#include "store/record.h"
#include "store/ring.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEYS 3000
#define MAX_STATE_BYTES 200
#define SMALL_RING_BYTES 4096

struct model {
    struct counter_key key;
    char bytes[MAX_STATE_BYTES];
    size_t size;
    uint64_t expires_ms;
};

static void assert_holds(struct counters *counters, const struct model *models)
{
    int64_t count = 0;
    for (const struct model *model = models; model < models + KEYS; model++) {
        struct state found = table_find(&counters->shards[0].tables[AREA_COUNTERS], &model->key);
        assert_true(text_equal(found.bytes, (struct text){model->bytes, model->size}));
        assert_true(!model->size || found.expires_ms == model->expires_ms);
        count += model->size > 0;
    }
    assert_int_equal(counters->usage.counters[COUNTER_HOLDER], count);
}

static void edit_at_random(struct counters *counters, struct model *model, uint64_t now_ms,
                           struct buffer *records)
{
    size_t size = below(8) ? below(below(2) ? 14 : MAX_STATE_BYTES) : 0;
    size_t kept = below(MIN(size, model->size) + 1);
    for (size_t i = kept; i < size; i++)
        model->bytes[i] = (char)below(256);
    model->size = size;
    model->expires_ms = now_ms + 1 + below(20);
    struct edit edit = {true, kept, {model->bytes + kept, size - kept}, model->expires_ms};
    struct table *table = &counters->shards[0].tables[AREA_COUNTERS];
    struct state old = table_find(table, &model->key);
    const struct label label = {.class = COUNTER_HOLDER};
    record_write_change(records, &model->key, &label, old, kept,
                        table_edit(table, &model->key, &label, &edit, &counters->usage));
}

static void copy_counter(void *out, const struct counter_key *key, const struct label *label,
                         struct state state)
{
    record_write(out, key, label, state);
}

static void assert_replays_to(struct buffer *records, const struct model *models, uint64_t now_ms)
{
    struct counters *counters = counters_create(INT64_MAX);
    assert_int_equal(
        record_replay(buffer_text(records), (struct journaled){.counters = counters}, now_ms),
        records->size);
    counters_expire(counters, SHARD_COUNT, now_ms);
    assert_holds(counters, models);
    counters_free(counters);
}

TEST(a_table_its_records_and_its_copy_all_agree_with_a_model)
{
    static struct model models[KEYS];
    seed = 1;
    for (size_t i = 0; i < KEYS; i++) {
        /* All in one shard; some crowd the table's end, and some share their rank. */
        put_integer((char *)models[i].key.bytes,
                    i % 100 ? below(UINT64_MAX) : UINT64_MAX - below(5), 8);
        put_integer((char *)models[i].key.bytes + 10, i, 2);
    }
    struct counters *counters = counters_create(INT64_MAX);
    struct buffer records = {0};
    for (uint64_t now_ms = 1; now_ms < 120; now_ms++) {
        for (size_t i = now_ms % 60 < 30 ? 1000 : 5; i > 0; i--)
            edit_at_random(counters, &models[below(KEYS)], now_ms, &records);
        counters_expire(counters, SHARD_COUNT, now_ms);
        for (size_t i = 0; i < KEYS; i++)
            models[i].size = models[i].expires_ms > now_ms ? models[i].size : 0;
        assert_holds(counters, models);
        if (now_ms % 20)
            continue;
        assert_replays_to(&records, models, now_ms);
        records.size = 0;
        table_visit(&counters->shards[0].tables[AREA_COUNTERS], copy_counter, &records);
        assert_replays_to(&records, models, now_ms);
    }
    counters_expire(counters, SHARD_COUNT, LAST_EXPIRY_MS);
    assert_int_equal(usage_total_bytes(&counters->usage), 0);
    counters_free(counters);
    buffer_free(&records);
}

TEST(each_class_is_replayed_into_its_own_area_whole_or_as_a_patch)
{
    static const char bytes[200] = "state";
    const struct counter_key key = {{0}};
    for (enum counter_class class = 0; class < COUNTER_CLASSES; class ++) {
        struct buffer records = {0};
        struct state first = {{bytes, 100}, 5}, second = {{bytes, sizeof bytes}, 9};
        const struct label label = {class, LIMIT_TAGS - 1, 0xABCDEF0123};
        record_write(&records, &key, &label, first);
        record_write_change(&records, &key, &label, first, class == COUNTER_ANSWER ? 0 : 100,
                            second);
        struct counters *counters = counters_create(INT64_MAX);
        assert_int_equal(
            record_replay(buffer_text(&records), (struct journaled){.counters = counters}, 1),
            records.size);
        assert_true(state_equal(table_find(counters_table(counters, &key, class), &key), second));
        assert_int_equal(counters->usage.counters[class_traits[class].pool], 1);
        counters_free(counters);
        buffer_free(&records);
    }
}

static char ring_path[] = "/tmp/ration-ring-XXXXXX";

static struct ring *reopen(struct ring *ring, uint64_t run, uint64_t position, const char *expected)
{
    ring_close(ring);
    ring = must(ring_open(ring_path, SMALL_RING_BYTES));
    struct buffer out = {0};
    ring_recover(ring, run, position, &out);
    assert_string_equal(buffer_string(&out), expected);
    buffer_free(&out);
    return ring;
}

TEST(a_ring_recovers_past_a_hole_and_only_for_its_own_run)
{
    uint64_t start = SMALL_RING_BYTES - 32; /* the second frame wraps around */
    struct ring *ring = reopen(NULL, 1, start, "");
    ring_append(ring, TEXT("one,"), 1);
    ring_append(ring, TEXT("two,"), 2);
    ring_append(ring, TEXT("three"), 3);
    ring = reopen(ring, 1, start, "one,two,three");

    FILE *file = must(fopen(ring_path, "r+e"));
    fseek(file, (long)start + 24, SEEK_SET);
    fwrite((char[8]){0}, 1, 8, file); /* its writer died before sealing it */
    fclose(file);
    ring = reopen(ring, 1, start, "one,three");
    ring_append(ring, TEXT(",four"), 4);
    ring = reopen(ring, 1, start, "one,three,four");
    ring_close(reopen(ring, 2, start, ""));
}

TEST(a_full_ring_drops_and_counts_until_it_is_released)
{
    struct ring *ring = reopen(NULL, 3, 0, "");
    for (int i = 0; i < 130; i++)
        ring_append(ring, TEXT("fourteen bytes"), 1);
    assert_int_equal(ring_drop_count(ring), 2);
    struct buffer out = {0};
    ring_drain(ring, ring_head(ring), &out);
    assert_int_equal(out.size, 128 * 14);
    ring_release(ring);
    ring_append(ring, TEXT("again"), 1);
    ring_close(reopen(ring, 3, SMALL_RING_BYTES, "again"));
    buffer_free(&out);
}

TEST(a_sliding_window_stays_small_however_much_it_counts)
{
    static const struct {
        uint64_t count;
        bool is_cramped;
        size_t most_entries;
    } cases[] = {{1000000, false, 700}, {10, false, 3400}, {1000, true, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct counters *counters = counters_create(INT64_MAX);
        struct table *table = &counters->shards[0].tables[AREA_COUNTERS];
        struct rate rate = {
            .count = cases[i].count, .period_ms = 10000, .capacity = cases[i].count};
        struct state stored = {0};
        for (uint64_t now_ms = 1; now_ms < 30000; now_ms++) {
            struct arena arena = {0};
            struct edit edit;
            struct budget budget = {&rate, {now_ms, now_ms}, stored, cases[i].is_cramped, &arena,
                                    &edit};
            sliding_window.open(&budget);
            sliding_window.charge(&budget, 1);
            stored = table_edit(table, &(struct counter_key){{0}},
                                &(struct label){.class = COUNTER_HOLDER}, &edit, &counters->usage);
            assert_true(!cases[i].is_cramped || edit.tail.size == 13);
            assert_true(budget.used >= MIN(now_ms, rate.period_ms));
            assert_in_range(stored.bytes.size / 13, 1, cases[i].most_entries);
            arena_free(&arena);
        }
        counters_free(counters);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_its_records_and_its_copy_all_agree_with_a_model),
        cmocka_unit_test(each_class_is_replayed_into_its_own_area_whole_or_as_a_patch),
        cmocka_unit_test(a_ring_recovers_past_a_hole_and_only_for_its_own_run),
        cmocka_unit_test(a_full_ring_drops_and_counts_until_it_is_released),
        cmocka_unit_test(a_sliding_window_stays_small_however_much_it_counts),
    };
    close(mkstemp(ring_path));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(ring_path);
    return failures;
}
