#include "fleet/counters/mark.h"

#include "base/bytes.h"
#include "fleet/counters/lineage.h"
#include "fleet/counters/value.h"

struct cell mark_cell(const struct fleet *fleet, const struct counter_key *key)
{
    char subject[sizeof "mark" + sizeof *key + sizeof fleet->replica_id] = "mark";
    memcpy(subject + sizeof "mark", key, sizeof *key);
    put_integer(subject + sizeof "mark" + sizeof *key, fleet->replica_id, sizeof fleet->replica_id);
    struct cell cell = {store_key(&fleet->store, (struct text){subject, sizeof subject}),
                        .label = {COUNTER_BALANCE, .limit = MARK_TAG}};
    /* In one lane, both are written or neither. */
    cell.key.bytes[0] = key->bytes[0];
    return cell;
}

uint64_t mark_read(struct state state)
{
    uint64_t number;
    return take_varint64(&state.bytes, &number) ? number : 0;
}

struct edit mark_write(struct arena *arena, uint64_t number, uint64_t expires_ms)
{
    char *start = arena_alloc(arena, MAX_VARINT_BYTES);
    return (struct edit){true, 0, {start, (size_t)(put_varint(start, number) - start)}, expires_ms};
}

uint64_t mark_last_seen(const struct fleet *fleet, const struct counter_key *key,
                        struct arena *arena)
{
    struct cell mark = mark_cell(fleet, key);
    return mark_read(
        value_open(counters_copy(fleet->cache, &mark.key, mark.label.class, arena), 0));
}
