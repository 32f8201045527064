#include "fleet/counters/listing.h"

#include "fleet/counters/value.h"

#define LISTED_AT_ONCE 1000

const char *listing_scan(struct listing *listing, struct blocking *valkey, uint64_t steady_ms)
{
    struct request request = {.lane = (unsigned)listing->part};
    request_add(&request, TEXT("HSCAN"));
    request_add_hash(&request, AREA_EVENTS * LANE_COUNT + request.lane);
    request_add_number(&request, listing->cursor);
    request_add(&request, TEXT("COUNT"));
    request_add_number(&request, LISTED_AT_ONCE);
    const redisReply *reply = blocking_call(valkey, &request);
    if (!reply || !text_to_number(reply_text(reply_at(reply, 0)), &listing->cursor))
        return valkey_problem(valkey->client);

    struct arena arena = {0};
    const redisReply *fields = reply_at(reply, 1);
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        struct text name = reply_text(fields->element[i]);
        struct counter_key key;
        struct value_head head;
        struct state value;
        if (name.size != sizeof key ||
            !value_read_head(reply_text(fields->element[i + 1]), &head) ||
            !value_assemble(&arena, &head, TEXT(""), &value) ||
            !value_open(value, steady_ms).bytes.size)
            continue;
        text_put(key.bytes, name);
        listing->visit(listing->context, &key, value_open(value, steady_ms));
    }
    arena_free(&arena);
    listing->part += !listing->cursor;
    listing->is_over = listing->part == LANE_COUNT;
    return NULL;
}

const char *listing_drop(struct blocking *valkey, const struct counter_key *keys, size_t count)
{
    for (size_t first = 0, end; first < count; first = end) {
        struct request request = {.lane = value_lane(&keys[first])};
        request_add(&request, TEXT("HDEL"));
        request_add_hash(&request, AREA_EVENTS * LANE_COUNT + request.lane);
        for (end = first;
             end < count && end - first < LISTED_AT_ONCE && value_lane(&keys[end]) == request.lane;
             end++)
            request_add(&request, (struct text){(const char *)&keys[end], sizeof *keys});
        if (!blocking_call(valkey, &request))
            return valkey_problem(valkey->client);
    }
    return NULL;
}
