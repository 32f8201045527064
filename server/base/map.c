#include "base/map.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

/* A slot's hash is set once, so that a reader's probe never breaks off. Removal clears the item. */
struct map_slot {
    _Atomic uint64_t hash;
    _Atomic(struct text *) item;
};

struct map_table {
    struct map_table *outgrown;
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

void map_prefetch(const struct map *map, struct text name)
{
    struct map_table *table = atomic_load_explicit(&map->table, memory_order_acquire);
    if (table)
        __builtin_prefetch(&table->slots[hash_name(table, name) & table->mask]);
}

static void fill(struct map_table *table, struct map_slot *slot, uint64_t hash, struct text *item)
{
    atomic_store_explicit(&slot->item, item, memory_order_release);
    atomic_store_explicit(&slot->hash, hash, memory_order_release);
    table->used++;
}

static struct map_table *rebuild(struct map *map)
{
    struct map_table *old = map->table;
    size_t capacity = 4;
    while (capacity < (map->count + 1) * 2)
        capacity *= 2;
    size_t size = sizeof *old + capacity * sizeof(struct map_slot);
    struct map_table *table = map->arena ? arena_alloc(map->arena, size) : must(malloc(size));
    prefer_huge_pages(table, size);
    memset(table, 0, size);
    table->outgrown = old;
    table->seed = old ? old->seed : random_number();
    table->mask = capacity - 1;
    for (size_t from = 0; old && from <= old->mask; from++) {
        const struct map_slot *slot = &old->slots[from];
        if (!slot->item)
            continue;
        size_t to = slot->hash & table->mask;
        while (table->slots[to].hash)
            to = (to + 1) & table->mask;
        fill(table, &table->slots[to], slot->hash, slot->item);
    }
    atomic_store_explicit(&map->table, table, memory_order_release);
    return table;
}

void *map_put(struct map *map, void *item)
{
    struct map_table *table = map->table;
    if (!table || table->used * 4 >= (table->mask + 1) * 3)
        table = rebuild(map);
    struct text *name = item;
    struct text *replaced;
    uint64_t hash = hash_name(table, *name);
    struct map_slot *slot = probe(table, hash, *name, &replaced);
    if (replaced) {
        atomic_store_explicit(&slot->item, name, memory_order_release);
    } else {
        fill(table, slot, hash, name);
        map->count++;
    }
    return replaced;
}

void *map_remove(struct map *map, struct text name)
{
    struct map_table *table = map->table;
    if (!table)
        return NULL;
    struct text *item;
    struct map_slot *slot = probe(table, hash_name(table, name), name, &item);
    if (item) {
        atomic_store_explicit(&slot->item, NULL, memory_order_release);
        map->count--;
    }
    return item;
}

void *map_next(const struct map *map, size_t *cursor)
{
    struct map_table *table = atomic_load_explicit(&map->table, memory_order_acquire);
    while (table && *cursor <= table->mask) {
        struct text *item = table->slots[(*cursor)++].item;
        if (item)
            return item;
    }
    return NULL;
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
        free(table);
    }
}

void map_free(struct map *map)
{
    map_free_tables(map->table);
    map->table = NULL;
    map->count = 0;
}
