/* Reads a Valkey stream whose entries have one field. */
#pragma once

#include "valkey/blocking.h"

/* An entry's id. Zeroed, it is the place before the first. */
struct stream_position {
    char id[48];
};

/* Up to `count` entries from `from` on. As blocking_call. */
const redisReply *stream_read(struct blocking *valkey, struct text name,
                              const struct stream_position *from, bool skips_first, size_t count);

struct stream_position stream_entry_position(const redisReply *entry);
struct text stream_entry_value(const redisReply *entry);
