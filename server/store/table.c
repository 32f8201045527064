/* Linear probing that keeps the slots sorted by key. A miss then ends as early as a hit, even in a
 * nearly full table, and resizing is one pass in order. Nothing wraps around: the last slots are
 * nobody's home and take the overflow. */
#include "store/table.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#define INLINE_BYTES 13
#define OUTSIDE 15
#define PAGE_SLOTS 128
#define OVERFLOW_SLOTS 12 /* and one in 128, so that growing always helps */
#define BLOCK_SLOTS 8

#define GROW_PERCENT 88
#define SHRINK_PERCENT 50
#define RESIZED_PERCENT 72
/* A slot at the lowest load that growth leaves, and what malloc adds to a block. */
#define SLOT_COST_BYTES 46
#define MALLOC_COST_BYTES 16

struct slot {
    struct counter_key key;
    char expiry[EXPIRY_BYTES];
    uint8_t size : 4; /* 0 in an empty slot; OUTSIDE if `bytes` holds a struct outside */
    uint8_t class : 4;
    char bytes[INLINE_BYTES];
};
_Static_assert(COUNTER_CLASSES <= 16, "a class has four bits");
_Static_assert(sizeof(struct slot) == 32, "two slots fill a cache line");

struct __attribute__((packed)) outside {
    char *bytes;
    uint32_t size;
};

static struct slot *slots_of(const struct table *table)
{
    return atomic_load_explicit(&table->slots, memory_order_relaxed);
}

static size_t capacity_of(const struct table *table)
{
    return atomic_load_explicit(&table->capacity, memory_order_relaxed);
}

static uint64_t rank_of(const struct counter_key *key)
{
    return load_integer(key->bytes, 8);
}

static size_t home_of(const struct counter_key *key, size_t capacity)
{
    return (size_t)((uint128_t)rank_of(key) * (capacity - OVERFLOW_SLOTS - capacity / 128) >> 64);
}

static struct outside outside_of(const struct slot *slot)
{
    struct outside outside = {0};
    if (slot->size == OUTSIDE)
        memcpy(&outside, slot->bytes, sizeof outside);
    return outside;
}

static struct state state_of(const struct slot *slot)
{
    struct outside outside = outside_of(slot);
    return (struct state){
        .bytes = outside.bytes ? (struct text){outside.bytes, outside.size}
                               : (struct text){slot->bytes, slot->size},
        .expires_ms = load_integer(slot->expiry, EXPIRY_BYTES),
    };
}

/* The block that holds a state of this size, in steps of at most a quarter. */
static size_t block_bytes(size_t size)
{
    if (size <= INLINE_BYTES)
        return 0;
    size_t step = (size_t)1 << (61 - __builtin_clzll(MAX(size, 64)));
    return (size + step - 1) & ~(step - 1);
}

static int64_t cost_bytes(size_t size)
{
    size_t block = block_bytes(size);
    return (int64_t)((size ? SLOT_COST_BYTES : 0) + (block ? block + MALLOC_COST_BYTES : 0));
}

static void add_usage(struct table_usage *usage, unsigned class, int64_t counters, int64_t bytes)
{
    if (counters)
        atomic_fetch_add_explicit(&usage->counters[class], counters, memory_order_relaxed);
    if (bytes)
        atomic_fetch_add_explicit(&usage->bytes[class], bytes, memory_order_relaxed);
}

void table_prefetch(const struct table *table, const struct counter_key *key)
{
    struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    if (!slots || !capacity)
        return;
    struct slot *home = slots + home_of(key, capacity);
    __builtin_prefetch(home, 1);
    __builtin_prefetch(home + 2, 1);
    __builtin_prefetch(home + 4, 1);
}

/* Whether the key is there; `*index` is where it is or belongs. */
static bool locate(const struct table *table, const struct counter_key *key, size_t *index)
{
    const struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    uint64_t rank = rank_of(key);
    size_t i = capacity ? home_of(key, capacity) : 0;
    bool is_found = false;
    for (; i < capacity && slots[i].size && rank_of(&slots[i].key) <= rank; i++) {
        is_found = memcmp(&slots[i].key, key, sizeof *key) == 0;
        if (is_found)
            break;
    }
    *index = i;
    return is_found;
}

struct state table_find(const struct table *table, const struct counter_key *key)
{
    size_t index;
    return locate(table, key, &index) ? state_of(&slots_of(table)[index]) : (struct state){0};
}

/* Puts the counters of `from` as near their homes in `to` as they fit. The two may be the same. */
static bool settle(struct slot *to, size_t to_capacity, struct slot *from, size_t from_capacity)
{
    size_t next = 0;
    for (size_t i = 0; i < from_capacity; i++) {
        if (!from[i].size)
            continue;
        size_t home = home_of(&from[i].key, to_capacity);
        next = MAX(next, home);
        if (next == to_capacity)
            return false;
        struct slot moved = from[i];
        if (to == from)
            from[i].size = 0;
        to[next++] = moved;
    }
    return true;
}

/* Tables are mapped one by one, because malloc would keep what they outgrow. */
static void resize(struct table *table, size_t least_capacity)
{
    size_t capacity = MAX(least_capacity, (size_t)table->count * 100 / RESIZED_PERCENT);
    capacity = (capacity + PAGE_SLOTS - 1) / PAGE_SLOTS * PAGE_SLOTS;
    struct slot *slots = NULL;
    for (; capacity > 0; capacity += PAGE_SLOTS) {
        slots = mmap(NULL, capacity * sizeof *slots, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        must(slots == MAP_FAILED ? NULL : slots);
        if (settle(slots, capacity, slots_of(table), capacity_of(table)))
            break;
        munmap(slots, capacity * sizeof *slots);
    }
    if (slots_of(table))
        munmap(slots_of(table), capacity_of(table) * sizeof *slots);
    table->slots = slots;
    table->capacity = (uint32_t)capacity;
}

static struct slot *insert(struct table *table, const struct counter_key *key, size_t index)
{
    for (;;) {
        struct slot *slots = slots_of(table);
        size_t capacity = capacity_of(table);
        size_t gap = index;
        while (gap < capacity && slots[gap].size)
            gap++;
        if (gap < capacity && (size_t)table->count * 100 < capacity * GROW_PERCENT) {
            memmove(&slots[index + 1], &slots[index], (gap - index) * sizeof *slots);
            slots[index] = (struct slot){.key = *key};
            table->count++;
            return &slots[index];
        }
        resize(table, capacity + 1);
        locate(table, key, &index);
    }
}

static void close_gap(struct table *table, size_t index)
{
    struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    for (; index + 1 < capacity && slots[index + 1].size &&
           home_of(&slots[index + 1].key, capacity) <= index;
         index++)
        slots[index] = slots[index + 1];
    slots[index].size = 0;
    table->count--;
}

static void rewrite(struct slot *slot, size_t old_size, const struct edit *edit)
{
    size_t size = edit->kept + edit->tail.size;
    struct outside outside = outside_of(slot);
    if (size <= INLINE_BYTES) {
        if (outside.bytes) {
            memcpy(slot->bytes, outside.bytes, edit->kept);
            free(outside.bytes);
        }
        text_put(slot->bytes + edit->kept, edit->tail);
        slot->size = size & 15;
    } else {
        if (!outside.bytes)
            outside.bytes = memcpy(must(malloc(block_bytes(size))), slot->bytes, edit->kept);
        else if (block_bytes(size) != block_bytes(old_size))
            outside.bytes = must(realloc(outside.bytes, block_bytes(size)));
        text_put(outside.bytes + edit->kept, edit->tail);
        outside.size = (uint32_t)size;
        memcpy(slot->bytes, &outside, sizeof outside);
        slot->size = OUTSIDE;
    }
    put_integer(slot->expiry, edit->expires_ms, EXPIRY_BYTES);
}

struct state table_edit(struct table *table, const struct counter_key *key,
                        enum counter_class class, const struct edit *edit,
                        struct table_usage *usage)
{
    size_t size = edit->kept + edit->tail.size;
    size_t index;
    struct slot *slot;
    if (locate(table, key, &index)) {
        slot = &slots_of(table)[index];
    } else if (size) {
        slot = insert(table, key, index);
        slot->class = class & 15;
    } else {
        return (struct state){0};
    }

    size_t old_size = state_of(slot).bytes.size;
    assert(edit->kept <= old_size && size <= UINT32_MAX);
    if (size != old_size)
        add_usage(usage, slot->class, (size > 0) - (old_size > 0),
                  cost_bytes(size) - cost_bytes(old_size));
    rewrite(slot, old_size, edit);
    if (!size) {
        close_gap(table, index);
        return (struct state){0};
    }
    if (table->count == 1 || edit->expires_ms < table->first_expiry_ms)
        table->first_expiry_ms = edit->expires_ms;
    return state_of(slot);
}

void table_expire(struct table *table, uint64_t steady_ms, struct table_usage *usage)
{
    struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    if (!slots || table->first_expiry_ms > steady_ms)
        return;

    int64_t counters[COUNTER_CLASSES] = {0};
    int64_t bytes[COUNTER_CLASSES] = {0};
    uint32_t old_count = table->count;
    table->first_expiry_ms = LAST_EXPIRY_MS;
    for (struct slot *slot = slots; slot < slots + capacity; slot++) {
        if (!slot->size)
            continue;
        struct state state = state_of(slot);
        if (state.expires_ms > steady_ms) {
            table->first_expiry_ms = MIN(table->first_expiry_ms, state.expires_ms);
            continue;
        }
        counters[slot->class]--;
        bytes[slot->class] -= cost_bytes(state.bytes.size);
        free(outside_of(slot).bytes);
        slot->size = 0;
        table->count--;
    }
    for (unsigned class = 0; class < COUNTER_CLASSES; class ++)
        add_usage(usage, class, counters[class], bytes[class]);

    size_t spare = table->count ? PAGE_SLOTS : 0;
    if ((size_t)table->count * 100 < (capacity - spare) * SHRINK_PERCENT)
        resize(table, 0);
    else if (table->count != old_count)
        settle(slots, capacity, slots, capacity);
}

/* Blocks are visited in bit-reversed order. In key order, a table that is filled from the visit
 * would get all its first keys at one end, and take quadratic time. */
void table_visit(const struct table *table, table_visit_fn *visit, void *context)
{
    const struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    if (!slots)
        return;
    size_t top_bit = (size_t)1 << (63 - __builtin_clzll(capacity));
    for (size_t block = 0, bit = top_bit; bit >= BLOCK_SLOTS;) {
        for (size_t i = block; i < MIN(block + BLOCK_SLOTS, capacity); i++)
            if (slots[i].size)
                visit(context, &slots[i].key, slots[i].class, state_of(&slots[i]));
        for (bit = top_bit; block & bit; bit /= 2)
            block ^= bit;
        block |= bit;
    }
}
