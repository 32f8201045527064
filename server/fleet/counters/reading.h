/* Makes out an entry's value from what Valkey has sent of it. */
#pragma once

#include "fleet/counters/batch.h"

/* The pages that a reading asks for with its head. */
struct page_range reading_pages(const struct entry *entry);
/* A page's field. */
void page_name_write(struct buffer *out, const struct entry *entry, size_t number);

/* `pages` are the replies for `range`. Returns whether Valkey has a newer value than was believed.
 * One that is older or missing is as believed, like in commit.lua. */
bool reading_take(struct batch *batch, struct fleet *fleet, struct entry *entry, struct text head,
                  redisReply *const *pages, struct page_range range);
