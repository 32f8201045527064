#include "store/record.h"

#include "base/bytes.h"

#define BASE_MARK_BYTES 4
#define FIXED_BYTES (sizeof(struct counter_key) + EXPIRY_BYTES)

/* The low bits of a record's first varint; the rest is the size of its tail. */
#define CLASS_MASK 3U
#define IS_PATCH 4U
#define FLAG_BITS 3
/* An answer is never patched, so these flags say that a second varint has the true ones. */
#define EXTENDED (IS_PATCH | COUNTER_ANSWER)
#define EXTENDED_CLASS_MASK 15U
#define EXTENDED_IS_PATCH 16U
#define EXTENDED_LIMIT_SHIFT 5
#define EXTENDED_IS_COPY (LIMIT_TAGS << EXTENDED_LIMIT_SHIFT)

/* A smaller state is always written whole, so replay can drop it as soon as it reads it expired. */
#define MIN_KEPT_BYTES 64

struct record {
    struct counter_key key;
    struct label label;
    struct edit edit;
    uint32_t base_mark;
    bool is_copy;
};

/* Tells whether a patch meets the state that it was made for; a power cut may have lost that. */
static uint32_t mark_of(struct state state)
{
    return (uint32_t)(state.expires_ms * 40503 + state.bytes.size);
}

static void write_record(struct buffer *out, const struct counter_key *key,
                         const struct label *label, struct state old, size_t kept,
                         struct state state, unsigned copy_flag)
{
    if (kept < MIN_KEPT_BYTES)
        kept = 0;
    struct text tail = text_skip(state.bytes, kept);
    char *start = buffer_room(out, 3UL * MAX_VARINT_BYTES + OWNER_BYTES + FIXED_BYTES +
                                       BASE_MARK_BYTES + tail.size);
    unsigned flags =
        label->class > CLASS_MASK || label->limit ? EXTENDED : (kept ? IS_PATCH : 0) | label->class;
    char *end = put_varint(start, tail.size << FLAG_BITS | flags);
    if (flags == EXTENDED)
        end = put_varint(end, label->limit << EXTENDED_LIMIT_SHIFT |
                                  (kept ? EXTENDED_IS_PATCH : 0) | label->class | copy_flag);
    if (label_traits(label)->has_owner)
        end = put_integer(end, label->owner, OWNER_BYTES);
    end = text_put(end, (struct text){(const char *)key, sizeof *key});
    end = put_integer(end, state.expires_ms, EXPIRY_BYTES);
    if (kept)
        end = put_varint(put_integer(end, mark_of(old), BASE_MARK_BYTES), kept);
    end = text_put(end, tail);
    buffer_end_at(out, end);
}

void record_write_change(struct buffer *out, const struct counter_key *key,
                         const struct label *label, struct state old, size_t kept,
                         struct state state)
{
    write_record(out, key, label, old, kept, state, 0);
}

void record_write(struct buffer *out, const struct counter_key *key, const struct label *label,
                  struct state state)
{
    write_record(out, key, label, (struct state){0}, 0, state, 0);
}

void record_write_copy(struct buffer *out, const struct counter_key *key, const struct label *label,
                       struct state state)
{
    assert(label->class > CLASS_MASK);
    write_record(out, key, label, (struct state){0}, 0, state, EXTENDED_IS_COPY);
}

static void write_copy(void *out, const struct counter_key *key, const struct label *label,
                       struct state state)
{
    record_write_copy(out, key, label, state);
}

void record_write_copies(struct buffer *out, const struct shard *shard)
{
    table_visit(&shard->tables[AREA_LEDGER], write_copy, out);
    table_visit(&shard->tables[AREA_EVENTS], write_copy, out);
}

static bool take_record(struct text *records, struct record *record)
{
    struct text rest = *records;
    uint64_t head;
    if (!take_varint64(&rest, &head))
        return false;
    uint64_t flags = (head & CLASS_MASK) | (head & IS_PATCH ? EXTENDED_IS_PATCH : 0);
    if ((head & EXTENDED) == EXTENDED && !take_varint64(&rest, &flags))
        return false;
    bool is_patch = flags & EXTENDED_IS_PATCH;
    record->is_copy = flags & EXTENDED_IS_COPY;
    struct label *label = &record->label;
    *label = (struct label){flags & EXTENDED_CLASS_MASK,
                            .limit = (flags >> EXTENDED_LIMIT_SHIFT) % LIMIT_TAGS};
    if (label->class >= COUNTER_CLASSES ||
        (label_traits(label)->has_owner && !take_integer(&rest, OWNER_BYTES, &label->owner)))
        return false;
    size_t fixed_bytes = FIXED_BYTES + (is_patch ? BASE_MARK_BYTES : 0);
    if (rest.size < fixed_bytes)
        return false;
    const char *fixed = rest.data;
    rest = text_skip(rest, fixed_bytes);
    uint64_t kept = 0;
    if ((is_patch && !take_varint64(&rest, &kept)) || rest.size < head >> FLAG_BITS)
        return false;

    memcpy(&record->key, fixed, sizeof record->key);
    record->edit = (struct edit){
        .kept = kept,
        .tail = {rest.data, head >> FLAG_BITS},
        .expires_ms = load_integer(fixed + sizeof record->key, EXPIRY_BYTES),
    };
    record->base_mark = kept ? (uint32_t)load_integer(fixed + FIXED_BYTES, BASE_MARK_BYTES) : 0;
    *records = text_skip(rest, record->edit.tail.size);
    return true;
}

/* A copy expires by its own store's clock. */
static void apply(struct record *record, struct journaled into, uint64_t steady_ms)
{
    struct counters *counters = record->is_copy ? into.copies : into.counters;
    if (!counters)
        return;
    struct table *table = counters_table(counters, &record->key, record->label.class);
    struct edit *edit = &record->edit;
    if (edit->kept) {
        struct state base = table_find(table, &record->key);
        if (base.bytes.size < edit->kept || mark_of(base) != record->base_mark)
            return;
    } else if (!record->is_copy && edit->expires_ms <= steady_ms &&
               edit->tail.size < MIN_KEPT_BYTES) {
        edit->tail.size = 0;
    }
    table_edit(table, &record->key, &record->label, edit, &counters->usage);
}

size_t record_replay(struct text records, struct journaled into, uint64_t steady_ms)
{
    enum {
        GROUP = 16
    }; /* read ahead, so that their cache misses overlap */
    struct text rest = records;
    for (size_t count = GROUP; count == GROUP;) {
        struct record group[GROUP];
        for (count = 0; count < GROUP && take_record(&rest, &group[count]); count++)
            table_prefetch(
                counters_table(into.counters, &group[count].key, group[count].label.class),
                &group[count].key);
        for (size_t i = 0; i < count; i++)
            apply(&group[i], into, steady_ms);
    }
    return records.size - rest.size;
}
