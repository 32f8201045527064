#include "net/block_cache.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define STEP_BYTES 64
#define SIZE_CLASSES 8
#ifdef RATION_CHECK_MEMORY
#define MAX_CACHED 0U
#else
#define MAX_CACHED 4096U
#endif

struct block {
    struct block *next;
    size_t size;
    _Alignas(16) char bytes[];
};

struct block_cache {
    struct block *free_lists[SIZE_CLASSES];
    size_t room;
};

struct block_cache *block_cache_create(void)
{
    struct block_cache *cache = must(calloc(1, sizeof *cache));
    cache->room = MAX_CACHED;
    return cache;
}

void block_cache_free(struct block_cache *cache)
{
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        for (struct block *block = cache->free_lists[i], *next; block; block = next) {
            next = block->next;
            free(block);
        }
    free(cache);
}

static void *take(size_t size, void *context)
{
    struct block_cache *cache = context;
    size_t class = size / STEP_BYTES;
    struct block *block = class < SIZE_CLASSES ? cache->free_lists[class] : NULL;
    if (block) {
        cache->free_lists[class] = block->next;
        cache->room++;
    } else {
        block = must(malloc(sizeof *block + (class + 1) * STEP_BYTES));
    }
    block->size = size;
    return block->bytes;
}

static void give_back(void *bytes, void *context)
{
    if (!bytes)
        return;
    struct block_cache *cache = context;
    struct block *block = CONTAINER_OF(bytes, struct block, bytes);
    size_t class = block->size / STEP_BYTES;
    if (class >= SIZE_CLASSES || !cache->room) {
        free(block);
        return;
    }
    block->next = cache->free_lists[class];
    cache->free_lists[class] = block;
    cache->room--;
}

static void *take_zeroed(size_t count, size_t size, void *context)
{
    return memset(take(count * size, context), 0, count * size);
}

static void *resize(void *bytes, size_t size, void *context)
{
    void *resized = take(size, context);
    if (bytes)
        memcpy(resized, bytes, MIN(size, CONTAINER_OF(bytes, struct block, bytes)->size));
    give_back(bytes, context);
    return resized;
}

nghttp2_mem block_cache_allocator(struct block_cache *cache)
{
    return (nghttp2_mem){cache, take, give_back, take_zeroed, resize};
}
