/* What comes back from the disk and from Valkey. */
#include "targets.h"

#include "decide/receipt.h"
#include "fleet/counters/backlog.h"
#include "fleet/counters/lineage.h"
#include "fleet/counters/value.h"
#include "store/record.h"

#include <stdio.h>

static void use_state(void *arena, const struct counter_key *key, const struct label *label,
                      struct state state)
{
    struct rate rate = {.count = 5, .period_ms = 60000, .capacity = 5};
    struct edit edit = {0};
    struct budget budget = {&rate, {NOW_MS, NOW_MS}, state, false, arena, &edit};
    const struct algorithm *algorithm = algorithms[key->bytes[0] % ALGORITHM_COUNT];
    algorithm->open(&budget);
    if (budget.used && algorithm->wait_ms)
        algorithm->wait_ms(&budget, 0);
    if (!algorithm->charge)
        algorithm->merge(&budget, (struct state){0}, state, 1);
    else if (label->class % 2)
        algorithm->charge(&budget, 1);
    else
        algorithm->refund(&budget, 2, key->bytes[1]);
    CHECK(edit.kept <= state.bytes.size);
}

void fuzz_journal(struct arena *arena, struct text input)
{
    struct counters *counters = counters_create(INT64_MAX);
    CHECK(record_replay(input, (struct journaled){counters, counters}, NOW_MS) <= input.size);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        shard_visit(&counters->shards[i], use_state, arena);
    counters_expire(counters, SHARD_COUNT, LAST_EXPIRY_MS);
    CHECK(usage_total_bytes(&counters->usage) == 0);
    counters_free(counters);
}

/* The input is damage, as offsets and bytes, to a ring that holds real frames. */
void fuzz_ring(struct arena *arena, struct text input)
{
    enum {
        SIZE = 4096,
        POSITION = 3 * SIZE - 200,
        RECORD = 21
    };
    const char *path = arena_printf(arena, "%s/ring", scratch_folder);
    remove(path);
    struct buffer out = {.arena = arena};
    struct ring *ring = must(ring_open(path, SIZE));
    ring_recover(ring, 7, POSITION, &out);
    for (int i = 0; i < 20; i++)
        ring_append(ring, TEXT("one record of a call."), NOW_MS);
    FILE *file = must(fopen(path, "r+e"));
    for (; input.size >= 3; input = text_skip(input, 3)) {
        fseek(file, (long)(load_integer(input.data, 2) % (SIZE + 16)), SEEK_SET);
        fputc(input.data[2], file);
    }
    fclose(file);
    ring_recover(ring, 7, POSITION, &out);
    CHECK(out.size % RECORD == 0 && out.size <= 20UL * RECORD);
    for (size_t at = 0; at < out.size; at += RECORD)
        CHECK(memcmp(out.data + at, "one record of a call.", RECORD) == 0);
    ring_close(ring);
}

void fuzz_receipt(struct arena *arena, struct text input)
{
    struct counter_key key;
    CHECK(!receipt_parse(&simulation.local.store, input, &key));
    struct receipt receipt, again;
    if (!receipt_read(arena, input, &receipt))
        return;
    struct text written = receipt_write(arena, &receipt);
    CHECK(receipt_read(arena, written, &again) && again.count == receipt.count);
    CHECK(text_equal(written, receipt_write(arena, &again)));
}

void fuzz_valkey_value(struct arena *arena, struct text input)
{
    struct value_head head;
    struct state value;
    if (!value_read_head(input, &head) || head.version == NO_VERSION ||
        !value_assemble(arena, &head, TEXT(""), &value))
        return;
    CHECK(value_version(value) == head.version &&
          value_open(value, NOW_MS).bytes.size <= head.tail.size);
    struct buffer out = {.arena = arena};
    const struct label label = {.class = COUNTER_HOLDER};
    struct state again;
    value_write_head(&out, value, &label);
    CHECK(value_read_head(buffer_text(&out), &head) &&
          value_assemble(arena, &head, value_pages(value, value_page_count(value, label.class)),
                         &again) &&
          text_equal(again.bytes, value.bytes));
}

void fuzz_backlog(struct arena *arena, struct text input)
{
    const struct instant now = {NOW_MS, NOW_MS};
    struct backlog backlog, again;
    if (!backlog_read(arena, input, &backlog))
        return;
    int64_t owed = backlog_owed(arena, &backlog, now);
    struct edit edit = backlog_write(arena, &backlog, now, now);
    CHECK(!edit.tail.size ||
          (backlog_read(arena, edit.tail, &again) && backlog_owed(arena, &again, now) == owed));
}

/* Two values, each as a sized lineage and a sized cell. */
void fuzz_lineage(struct arena *arena, struct text input)
{
    const struct instant now = {NOW_MS, NOW_MS};
    enum counter_class class = input.size % 2 ? COUNTER_TOTALS : COUNTER_BALANCE;
    struct state values[2];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct text lineage, cell;
        if (!take_sized(&input, &lineage) || !take_sized(&input, &cell))
            return;
        values[i] = value_make_with_lineage(arena, FIRST_VERSION + (double)i, lineage,
                                            (struct state){cell, LAST_EXPIRY_MS}, LAST_EXPIRY_MS);
    }
    CHECK(lineage_continues(values[0], values[0]));
    struct state joined = lineage_join(arena, class, values[0], values[1], NOW_MS, now).value;
    CHECK(value_version(lineage_extend(arena, class, joined, values[1], NOW_MS, now)) ==
          value_version(values[1]));
}
