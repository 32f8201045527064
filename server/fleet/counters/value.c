#include "fleet/counters/value.h"

#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"

#define HEAD_BYTES (VALUE_TAG_BYTES + EXPIRY_BYTES)
#define TURN_BYTES 48
/* The script reads tags as doubles, so each has to be an ordinary one. */
#define MISSING_TAG (1ULL << 62)
#define TAG_OF(hash) (((hash) & ~MISSING_TAG) | 1ULL << 61)

unsigned value_lane(const struct counter_key *key)
{
    return key->bytes[0] % LANE_COUNT;
}

struct state value_open(struct state value, uint64_t steady_ms)
{
    uint64_t earlier_ms;
    if (!take_varint64(&value.bytes, &earlier_ms) || !value.bytes.size ||
        value.expires_ms <= steady_ms + earlier_ms)
        return (struct state){0};
    return (struct state){value.bytes, value.expires_ms - earlier_ms};
}

struct state value_make(struct arena *arena, struct state old, struct state counter)
{
    uint64_t expires_ms = MAX(old.expires_ms, counter.expires_ms);
    char *start = arena_alloc(arena, MAX_VARINT_BYTES + counter.bytes.size);
    char *end = text_put(put_varint(start, expires_ms - counter.expires_ms), counter.bytes);
    return (struct state){{start, (size_t)(end - start)}, expires_ms};
}

uint64_t value_tag(struct state value)
{
    return value.bytes.size ? TAG_OF(hash_text(value.bytes, value.expires_ms)) : MISSING_TAG;
}

size_t value_size(struct state value)
{
    return HEAD_BYTES + value.bytes.size;
}

void value_write(struct buffer *out, struct state value)
{
    buffer_add_integer(out, value_tag(value), VALUE_TAG_BYTES);
    buffer_add_integer(out, value.expires_ms, EXPIRY_BYTES);
    buffer_add(out, value.bytes);
}

bool value_read(struct text bytes, struct state *value)
{
    if (bytes.size >= TURN_BYTES && load_integer(bytes.data, VALUE_TAG_BYTES) == 0)
        bytes = text_skip(bytes, TURN_BYTES);
    *value = (struct state){0};
    if (bytes.size <= HEAD_BYTES)
        return !bytes.size;
    *value = (struct state){text_skip(bytes, HEAD_BYTES),
                            load_integer(bytes.data + VALUE_TAG_BYTES, EXPIRY_BYTES)};
    return load_integer(bytes.data, VALUE_TAG_BYTES) == value_tag(*value);
}

void value_remember(struct fleet *fleet, const struct counter_key *key, enum counter_class class,
                    struct state value)
{
    struct counters *cache = fleet->cache;
    struct shard *shard = counters_shard(cache, key);
    pthread_mutex_lock(&shard->lock);
    bool has_room = counters_can_grow(cache, class) ||
                    value.bytes.size <= table_find(&shard->table, key).bytes.size;
    struct edit edit = {.tail = has_room ? value.bytes : TEXT(""), .expires_ms = value.expires_ms};
    table_edit(&shard->table, key, class, &edit, &cache->usage);
    pthread_mutex_unlock(&shard->lock);
}
