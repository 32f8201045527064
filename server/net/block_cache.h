/* An allocator for nghttp2, which takes and frees a handful of small blocks for each call. With
 * many calls in flight that overflows malloc's own cache. For one thread. */
#pragma once

#include <nghttp2/nghttp2.h>

struct block_cache *block_cache_create(void);
void block_cache_free(struct block_cache *cache);
nghttp2_mem block_cache_allocator(struct block_cache *cache);
