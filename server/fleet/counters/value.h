/* A counter as Valkey keeps it. Its lifetime never shrinks, not even when it is reset. So if a
 * value is missing that a replica knows should still be there, Valkey has lost it.
 *
 * Here a value is a state: it expires when it may be swept, and its bytes are how much earlier
 * the counter expires, then the counter's. Zeroed, it is missing. */
#pragma once

#include "fleet/membership/fleet.h"

/* Each lane's values are the fields of one hash. With a key for each, a script would need a command
 * for each, and cost Valkey twice the time. */
#define VALUES_KEY TEXT("counters")
#define VALUE_TAG_BYTES 8

unsigned value_lane(const struct counter_key *key);

/* The counter in it, unless that has expired. */
struct state value_open(struct state value, uint64_t steady_ms);
/* The value that follows `old`. */
struct state value_make(struct arena *arena, struct state old, struct state counter);

/* Tells values apart. */
uint64_t value_tag(struct state value);
size_t value_size(struct state value);
void value_write(struct buffer *out, struct state value);
/* Borrows the bytes, which may be empty or start with a turn. False if they are no value. */
bool value_read(struct text bytes, struct state *value);

/* Keeps it as the last one known, if there is room. Any thread. */
void value_remember(struct fleet *fleet, const struct counter_key *key, enum counter_class class,
                    struct state value);
