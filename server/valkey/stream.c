#include "valkey/stream.h"

#include <stdio.h>

const redisReply *stream_read(struct blocking *valkey, struct text name,
                              const struct stream_position *from, bool skips_first, size_t count)
{
    char start[sizeof from->id + 1];
    snprintf(start, sizeof start, "%s%s", !*from->id ? "-" : skips_first ? "(" : "", from->id);
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("XRANGE"));
    request_add_key(&request, HOME_LANE, name);
    request_add(&request, text_of(start));
    request_add(&request, TEXT("+"));
    request_add(&request, TEXT("COUNT"));
    request_add_number(&request, count);
    return blocking_call(valkey, &request);
}

struct stream_position stream_entry_position(const redisReply *entry)
{
    struct stream_position position;
    snprintf(position.id, sizeof position.id, "%.*s", TEXT_ARG(reply_text(reply_at(entry, 0))));
    return position;
}

struct text stream_entry_value(const redisReply *entry)
{
    return reply_text(reply_at(reply_at(entry, 1), 1));
}
