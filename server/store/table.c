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
#define TAG_AT 8
#define TAG_MASK (LIMIT_TAGS - 1U)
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
    struct counter_key key; /* with its limit's tag in place of the bits that all keys have */
    char expiry[EXPIRY_BYTES];
    uint8_t size : 4; /* 0 in an empty slot; OUTSIDE if `bytes` holds a struct outside */
    uint8_t class : 4;
    char bytes[INLINE_BYTES]; /* its owner, if its class has one, and its state */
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

static struct text bytes_of(const struct slot *slot)
{
    struct outside outside = outside_of(slot);
    return outside.bytes ? (struct text){outside.bytes, outside.size}
                         : (struct text){slot->bytes, slot->size};
}

static size_t owner_bytes(unsigned class)
{
    return class_traits[class].has_owner ? OWNER_BYTES : 0;
}

static unsigned tag_of(const struct counter_key *key)
{
    return load_integer(key->bytes + TAG_AT, 2) & TAG_MASK;
}

static void set_tag(struct counter_key *key, unsigned tag)
{
    put_integer((char *)key->bytes + TAG_AT,
                (load_integer(key->bytes + TAG_AT, 2) & ~TAG_MASK) | tag, 2);
}

static bool is_same_key(const struct counter_key *a, const struct counter_key *b)
{
    return rank_of(a) == rank_of(b) &&
           (load_integer(a->bytes + TAG_AT, 4) ^ load_integer(b->bytes + TAG_AT, 4)) <= TAG_MASK;
}

static struct label label_of(const struct slot *slot)
{
    return (struct label){slot->class, tag_of(&slot->key),
                          owner_bytes(slot->class) ? load_integer(bytes_of(slot).data, OWNER_BYTES)
                                                   : 0};
}

static struct state state_of(const struct slot *slot)
{
    return (struct state){text_skip(bytes_of(slot), owner_bytes(slot->class)),
                          load_integer(slot->expiry, EXPIRY_BYTES)};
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
    __builtin_prefetch(home + 6, 1);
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
        is_found = is_same_key(&slots[i].key, key);
        if (is_found)
            break;
    }
    *index = i;
    return is_found;
}

void table_prefetch_state(const struct table *table, const struct counter_key *key)
{
    size_t index;
    if (locate(table, key, &index))
        prefetch_bytes(outside_of(&slots_of(table)[index]).bytes, 2UL * CACHE_LINE_BYTES);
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
            table->place = (uint16_t)tag_of(key);
            set_tag(&slots[index].key, 0);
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
                        const struct label *label, const struct edit *edit, struct usage *usage)
{
    bool remains = edit->kept + edit->tail.size > 0;
    size_t index;
    bool is_found = locate(table, key, &index);
    if (!is_found && !remains)
        return (struct state){0};
    if (is_found && remains && !edit->kept && label->class == COUNTER_CLOSED_RECEIPT) {
        table_edit(table, key, label, &(struct edit){0}, usage);
        is_found = locate(table, key, &index);
    }
    struct slot *slot = is_found ? &slots_of(table)[index] : insert(table, key, index);
    size_t old_size = bytes_of(slot).size;
    if (!is_found) {
        slot->class = label->class & 15;
        put_integer(slot->bytes, label->owner, OWNER_BYTES);
    }
    if (label->limit && label->limit != tag_of(&slot->key))
        set_tag(&slot->key, label->limit);

    struct edit whole = *edit;
    whole.kept += remains ? owner_bytes(slot->class) : 0;
    size_t size = whole.kept + whole.tail.size;
    assert((!edit->kept || whole.kept <= old_size) && size <= UINT32_MAX);
    int64_t added_bytes = size == old_size ? 0 : cost_bytes(size) - cost_bytes(old_size);
    if (added_bytes) {
        struct label own = is_found ? label_of(slot) : *label;
        usage_add(usage, label_traits(&own)->pool, remains - is_found, added_bytes);
        usage_attribute(usage, &own, added_bytes);
    }
    rewrite(slot, old_size, &whole);
    if (!remains) {
        close_gap(table, index);
        return (struct state){0};
    }
    if (table->count == 1 || edit->expires_ms < table->first_expiry_ms)
        table->first_expiry_ms = edit->expires_ms;
    return state_of(slot);
}

static bool is_purged(const struct slot *slot, const struct purge *purge)
{
    return purge && purge->limits[tag_of(&slot->key)] &&
           (!purge->owner || label_of(slot).owner == purge->owner);
}

size_t table_remove(struct table *table, uint64_t steady_ms, const struct purge *purge,
                    struct usage *usage)
{
    struct slot *slots = slots_of(table);
    size_t capacity = capacity_of(table);
    if (!table->count || (!purge && table->first_expiry_ms > steady_ms))
        return 0;
    int64_t counters[POOL_COUNT] = {0};
    int64_t bytes[POOL_COUNT] = {0};
    uint32_t old_count = table->count;
    table->first_expiry_ms = LAST_EXPIRY_MS;
    for (struct slot *slot = slots; slot < slots + capacity; slot++) {
        if (!slot->size)
            continue;
        uint64_t expires_ms = load_integer(slot->expiry, EXPIRY_BYTES);
        if (expires_ms > steady_ms && !is_purged(slot, purge)) {
            table->first_expiry_ms = MIN(table->first_expiry_ms, expires_ms);
            continue;
        }
        struct label label = label_of(slot);
        int64_t cost = cost_bytes(bytes_of(slot).size);
        counters[label_traits(&label)->pool]--;
        bytes[label_traits(&label)->pool] -= cost;
        usage_attribute(usage, &label, -cost);
        if (label_traits(&label)->role == ROLE_RECEIPT && label_traits(&label)->has_owner)
            usage->lapsed_receipts++;
        free(outside_of(slot).bytes);
        slot->size = 0;
        table->count--;
    }
    for (enum memory_pool pool = 0; pool < POOL_COUNT; pool++)
        usage_add(usage, pool, counters[pool], bytes[pool]);
    if (table->count != old_count)
        settle(slots, capacity, slots, capacity);
    return old_count - table->count;
}

void table_shrink(struct table *table)
{
    size_t spare = table->count ? PAGE_SLOTS : 0;
    if (slots_of(table) &&
        (size_t)table->count * 100 < (capacity_of(table) - spare) * SHRINK_PERCENT)
        resize(table, 0);
}

static void visit_slot(const struct table *table, const struct slot *slot, table_visit_fn *visit,
                       void *context)
{
    struct counter_key key = slot->key;
    struct label label = label_of(slot);
    set_tag(&key, table->place);
    visit(context, &key, &label, state_of(slot));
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
                visit_slot(table, &slots[i], visit, context);
        for (bit = top_bit; block & bit; bit /= 2)
            block ^= bit;
        block |= bit;
    }
}
