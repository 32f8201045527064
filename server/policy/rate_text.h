/* Rates and amounts as people write them. The parsers return what is wrong, or NULL. */
#pragma once

#include "base/buffer.h"
#include "limit/rate.h"

/* A whole number up to MAX_AMOUNT, such as 1_000. */
const char *amount_parse(struct text text, uint64_t *amount);

/* Such as "90s" or "1h". */
const char *length_parse(struct arena *arena, struct text text, uint64_t *length_ms);

/* Such as "120/minute", "unlimited", "unlimited/month" or "5 concurrent". Leaves the capacity at 0.
 */
const char *rate_parse(struct arena *arena, struct text text, struct rate *rate);

/* In a form that rate_parse reads back. Empty for a zeroed one. */
struct text rate_format(struct arena *arena, const struct rate *rate);
