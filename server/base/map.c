#include "base/map.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

/* From this size on, a table on the heap is copied bit by bit, so that no write takes long. */
#define MIN_GRADUAL_SLOTS 65536
#define SLOTS_COPIED_PER_PUT 16

/* A slot's hash is set once, so that a reader's probe never breaks off. Removal clears the item. */
struct map_slot {
    _Atomic uint64_t hash;
    _Atomic(struct text *) item;
};

struct map_table {
    struct map_table *outgrown;
    struct map_table *next; /* being filled, and kept in step with the first `copied` slots */
    size_t copied;
    uint64_t seed;
    size_t mask;
    size_t used;
    struct map_slot slots[];
};

static uint64_t hash_name(const struct map_table *table, struct text name)
{
    return hash_text(name, table->seed) | 1ULL << 63;
}

/* The slot that holds `name`, and its item; else the unused slot that ends its probe, and NULL. */
static struct map_slot *probe(struct map_table *table, uint64_t hash, struct text name,
                              struct text **item)
{
    for (size_t i = hash & table->mask;; i = (i + 1) & table->mask) {
        struct map_slot *slot = &table->slots[i];
        uint64_t seen = atomic_load_explicit(&slot->hash, memory_order_acquire);
        *item = seen == hash ? atomic_load_explicit(&slot->item, memory_order_acquire) : NULL;
        if (seen == 0 || (*item && text_equal(**item, name)))
            return slot;
    }
}

void *map_find(const struct map *map, struct text name)
{
    struct map_table *table = atomic_load_explicit(&map->table, memory_order_acquire);
    struct text *item = NULL;
    if (table)
        probe(table, hash_name(table, name), name, &item);
    return item;
}

struct map_hint map_prefetch(const struct map *map, struct text name)
{
    const struct map_table *table = atomic_load_explicit(&map->table, memory_order_acquire);
    uint64_t hash = table ? hash_name(table, name) : 0;
    if (table)
        __builtin_prefetch(&table->slots[hash & table->mask]);
    return (struct map_hint){table, hash};
}

const void *map_prefetch_item(struct map_hint hint, size_t size)
{
    for (size_t i = hint.hash; hint.table; i++) {
        const struct map_slot *slot = &hint.table->slots[i & hint.table->mask];
        uint64_t seen = atomic_load_explicit(&slot->hash, memory_order_acquire);
        if (seen == hint.hash)
            return prefetch_bytes(atomic_load_explicit(&slot->item, memory_order_acquire), size);
        if (!seen)
            break;
    }
    return NULL;
}

static void fill(struct map_table *table, struct map_slot *slot, uint64_t hash, struct text *item)
{
    atomic_store_explicit(&slot->item, item, memory_order_release);
    atomic_store_explicit(&slot->hash, hash, memory_order_release);
    table->used++;
}

static struct map_table *new_table(const struct map *map, size_t count, uint64_t seed)
{
    size_t capacity = 4;
    while (capacity < (count + 1) * 2)
        capacity *= 2;
    size_t size = sizeof(struct map_table) + capacity * sizeof(struct map_slot);
    struct map_table *table = map->arena ? arena_alloc(map->arena, size) : must(calloc(1, size));
    prefer_huge_pages(table, size);
    if (map->arena)
        memset(table, 0, size);
    table->seed = seed;
    table->mask = capacity - 1;
    return table;
}

/* Copies up to `most` more slots, and returns the table in use. */
static struct map_table *grow(struct map *map, struct map_table *old, size_t most)
{
    if (!old->next)
        old->next = new_table(map, map->count + old->mask / most, old->seed);
    struct map_table *table = old->next;
    for (; most && old->copied <= old->mask; most--) {
        const struct map_slot *slot = &old->slots[old->copied++];
        if (!slot->item)
            continue;
        size_t to = slot->hash & table->mask;
        while (table->slots[to].hash)
            to = (to + 1) & table->mask;
        fill(table, &table->slots[to], slot->hash, slot->item);
    }
    if (old->copied <= old->mask)
        return old;
    old->next = NULL;
    table->outgrown = old;
    atomic_store_explicit(&map->table, table, memory_order_release);
    return table;
}

/* A NULL item removes the name. Returns the item that had it. */
static struct text *set(struct map_table *table, struct text name, struct text *item)
{
    struct text *replaced;
    uint64_t hash = hash_name(table, name);
    struct map_slot *slot = probe(table, hash, name, &replaced);
    if (replaced)
        atomic_store_explicit(&slot->item, item, memory_order_release);
    else if (item)
        fill(table, slot, hash, item);
    if (table->next && slot < table->slots + table->copied)
        set(table->next, name, item);
    return replaced;
}

void *map_put(struct map *map, void *item)
{
    struct map_table *table = map->table;
    if (!table) {
        table = new_table(map, 0, random_number());
        atomic_store_explicit(&map->table, table, memory_order_release);
    } else if (table->used * 4 >= (table->mask + 1) * 3) {
        table = grow(map, table, SIZE_MAX);
    } else if (table->mask >= MIN_GRADUAL_SLOTS && !map->arena &&
               table->used * 8 >= table->mask * 5) {
        table = grow(map, table, SLOTS_COPIED_PER_PUT);
    }
    struct text *replaced = set(table, *(struct text *)item, item);
    map->count += !replaced;
    return replaced;
}

void *map_remove(struct map *map, struct text name)
{
    struct text *item = map->table ? set(map->table, name, NULL) : NULL;
    map->count -= item != NULL;
    return item;
}

struct map_walk map_walk(const struct map *map)
{
    return (struct map_walk){atomic_load_explicit(&map->table, memory_order_acquire), 0};
}

void *map_step(struct map_walk *walk)
{
    while (walk->table && walk->cursor <= walk->table->mask) {
        struct text *item = walk->table->slots[walk->cursor++].item;
        if (item)
            return item;
    }
    return NULL;
}

void *map_next(const struct map *map, size_t *cursor)
{
    struct map_walk walk = {map_walk(map).table, *cursor};
    void *item = map_step(&walk);
    *cursor = walk.cursor;
    return item;
}

static int compare_names(const void *a, const void *b)
{
    return text_order(*(const void *const *)a, *(const void *const *)b);
}

void **map_sorted(const struct map *map, struct arena *arena,
                  int (*compare)(const void *, const void *))
{
    void **items = ARENA_NEW(arena, void *, map->count);
    for (size_t i = 0, cursor = 0; i < map->count; i++)
        items[i] = map_next(map, &cursor);
    qsort((void *)items, map->count, sizeof *items, compare ? compare : compare_names);
    return items;
}

void *map_take_outgrown(struct map *map)
{
    struct map_table *table = map->table;
    struct map_table *outgrown = table ? table->outgrown : NULL;
    if (outgrown)
        table->outgrown = NULL;
    return outgrown;
}

void map_free_tables(void *tables)
{
    for (struct map_table *table = tables, *older; table; table = older) {
        older = table->outgrown;
        free(table->next);
        free(table);
    }
}

void map_free(struct map *map)
{
    map_free_tables(map->table);
    map->table = NULL;
    map->count = 0;
}
