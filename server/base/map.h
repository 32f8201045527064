/* Finds items by name. An item is any struct whose first member is its `struct text` name; the map
 * borrows it.
 *
 * One thread writes while any number read, without locks. What a write replaces or removes may be
 * freed once every reader has since been outside the map. */
#pragma once

#include "base/arena.h"

#include <stdatomic.h>

/* Zeroed, a map is empty and on the heap; with `arena` set, it lives there and needs no freeing. */
struct map {
    _Atomic(struct map_table *) table;
    size_t count; /* for the writer */
    struct arena *arena;
};

void *map_find(const struct map *map, struct text name);

/* A look-up in steps that wait for no memory, so that those of several names can overlap. Zeroed,
 * it finds nothing. */
struct map_hint {
    const struct map_table *table;
    uint64_t hash;
};

/* Starts to load the name's slot. */
struct map_hint map_prefetch(const struct map *map, struct text name);
/* Starts to load `size` bytes of the item that probably has the name, and returns it, or NULL. */
const void *map_prefetch_item(struct map_hint hint, size_t size);

/* Both return the item that had the name, if any. */
void *map_put(struct map *map, void *item);
void *map_remove(struct map *map, struct text name);

/* The items in no order, then NULL. Start with `*cursor` at 0. */
void *map_next(const struct map *map, size_t *cursor);

/* The same for a reader who may miss nothing while the map grows: it meets each name that is there
 * throughout once, with the item that it had at the start or a later one. */
struct map_walk {
    const struct map_table *table;
    size_t cursor;
};

struct map_walk map_walk(const struct map *map);
void *map_step(struct map_walk *walk);

/* All items, for the writer. `compare` gets pointers to two of these pointers; NULL sorts by name.
 */
void **map_sorted(const struct map *map, struct arena *arena,
                  int (*compare)(const void *, const void *));

/* The tables that growth left behind, or NULL. They are freed under the same rule as a removed
 * item. */
void *map_take_outgrown(struct map *map);
void map_free_tables(void *tables);
void map_free(struct map *map);
