#include "fleet/counters/listing.h"

#include "base/memory.h"
#include "fleet/counters/value.h"

#define LISTED_AT_ONCE 1000
#define FOLLOWED_AT_ONCE 500
#define FOLLOWING_STEPS 4

typedef void value_visitor(void *context, const struct counter_key *key,
                           const struct value_head *head, struct state value);

static struct request scan_request(unsigned hash, uint64_t cursor, size_t count)
{
    struct request request = {.lane = hash % LANE_COUNT};
    request_add(&request, TEXT("HSCAN"));
    request_add_hash(&request, hash);
    request_add_number(&request, cursor);
    request_add(&request, TEXT("COUNT"));
    request_add_number(&request, count);
    return request;
}

/* For a hash whose values have no pages. False if it is no reply to a scan. */
static bool take_scan(const redisReply *reply, uint64_t *cursor, value_visitor *visit,
                      void *context)
{
    if (!reply || !text_to_number(reply_text(reply_at(reply, 0)), cursor))
        return false;
    struct arena arena = {0};
    const redisReply *fields = reply_at(reply, 1);
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        struct text name = reply_text(fields->element[i]);
        struct counter_key key;
        struct value_head head;
        struct state value;
        if (name.size != sizeof key ||
            !value_read_head(reply_text(fields->element[i + 1]), &head) ||
            !value_assemble(&arena, &head, TEXT(""), &value))
            continue;
        text_put(key.bytes, name);
        visit(context, &key, &head, value);
    }
    arena_free(&arena);
    return true;
}

struct event_scan {
    struct listing *listing;
    uint64_t steady_ms;
};

static void list_event(void *context, const struct counter_key *key, const struct value_head *head,
                       struct state value)
{
    (void)head;
    const struct event_scan *events = context;
    struct state event = value_open(value, events->steady_ms);
    if (event.bytes.size)
        events->listing->visit(events->listing->context, key, event);
}

const char *listing_scan(struct listing *listing, struct blocking *valkey, uint64_t steady_ms)
{
    struct request request = scan_request(AREA_EVENTS * LANE_COUNT + (unsigned)listing->part,
                                          listing->cursor, LISTED_AT_ONCE);
    if (!take_scan(blocking_call(valkey, &request), &listing->cursor, list_event,
                   &(struct event_scan){listing, steady_ms}))
        return valkey_problem(valkey->client);
    listing->part += !listing->cursor;
    listing->is_over = listing->part == LANE_COUNT;
    return NULL;
}

/* The ledger's other values, totals and marks, have a tag. */
static void remember_balance(void *fleet, const struct counter_key *key,
                             const struct value_head *head, struct state value)
{
    if (!head->tag)
        value_remember(fleet, &(struct cell){*key, .label = {.class = COUNTER_BALANCE}}, value);
}

/* Returns how many values it saw, or -1. A Valkey that has lost data may be another
 * fleet's by now, so the beacon is read too. */
static long follow_once(struct ledger_cursor *cursor, struct fleet *fleet, struct blocking *valkey)
{
    unsigned index = partition_of(valkey->client, cursor->lane);
    uint64_t least_beacon = fleet->partitions[index].beacon;
    char field[sizeof fleet->replica_id];
    put_integer(field, fleet->replica_id, sizeof field);
    struct request requests[] = {
        scan_request(AREA_LEDGER * LANE_COUNT + cursor->lane, cursor->place, FOLLOWED_AT_ONCE),
        {.lane = index}};
    request_add(&requests[1], TEXT("HGET"));
    request_add_hash(&requests[1], index);
    request_add(&requests[1], (struct text){field, sizeof field});
    redisReply *replies[COUNT_OF(requests)];
    blocking_call_each(valkey, requests, replies, COUNT_OF(requests));
    bool is_taken = replies[1] && beacon_reaches(reply_text(replies[1]), least_beacon) &&
                    fleet_is_verified(fleet, valkey->client, index) &&
                    take_scan(replies[0], &cursor->place, remember_balance, fleet);
    long count = is_taken ? (long)reply_at(replies[0], 1)->elements / 2 : -1;
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        buffer_free(&requests[i].words);
        freeReplyObject(replies[i]);
    }
    return count;
}

void listing_follow_balances(struct ledger_cursor *cursor, struct fleet *fleet,
                             struct blocking *valkey)
{
    long seen = 0;
    for (int step = 0; step < FOLLOWING_STEPS && seen < FOLLOWED_AT_ONCE; step++) {
        long count = follow_once(cursor, fleet, valkey);
        /* A shard that is away must not keep it from the others. */
        cursor->place = count < 0 ? 0 : cursor->place;
        cursor->lane = (cursor->lane + !cursor->place) % LANE_COUNT;
        seen += count < 0 ? FOLLOWED_AT_ONCE : count;
    }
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
