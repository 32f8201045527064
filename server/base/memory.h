/* Heap allocation that cannot fail. Every input is bounded and the journal survives a crash, so
 * running out of memory stops the process. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define CACHE_LINE_BYTES 64

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Returns the result of an allocating call, or aborts if it is NULL. */
__attribute__((returns_nonnull)) void *must(void *allocated);

/* For a large block that is read at random, and not yet touched: each miss then costs far less. */
void prefer_huge_pages(void *block, size_t size);

/* Starts to load them, unless `start` is NULL, and returns that. They need not all exist. */
static inline const void *prefetch_bytes(const void *start, size_t size)
{
    for (size_t offset = 0; start && offset < size; offset += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)start + offset);
    return start;
}
