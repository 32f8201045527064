#include "fleet/membership/valkey_memory.h"

#include <stdio.h>

/* `start` has the line break before the name, and the colon after it. */
static struct text info_value(const redisReply *reply, const char *start)
{
    struct text rest = text_of(reply && reply->str ? strstr(reply->str, start) : NULL);
    text_take_prefix(&rest, start);
    return text_take_until(&rest, '\r');
}

static bool is_first_on_its_node(const struct valkey *client, unsigned lane)
{
    for (unsigned other = 0; other < lane; other++)
        if (valkey_connected_at_ns(client, other) == valkey_connected_at_ns(client, lane))
            return false;
    return true;
}

/* Only the writers' lock has an expiry, so the volatile policies do no harm. */
struct valkey_memory valkey_memory_check(struct blocking *valkey)
{
    struct valkey_memory memory = {0};
    blocking_wake(valkey);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (!is_first_on_its_node(valkey->client, lane))
            continue;
        struct request request = {lane, .own_error = ""};
        request_add(&request, TEXT("INFO"));
        request_add(&request, TEXT("memory"));
        const redisReply *reply = blocking_call(valkey, &request);
        uint64_t used_bytes, max_bytes;
        if (text_to_number(info_value(reply, "\nused_memory:"), &used_bytes) &&
            text_to_number(info_value(reply, "\nmaxmemory:"), &max_bytes) &&
            (max_bytes ? !memory.max_bytes || (uint128_t)used_bytes * memory.max_bytes >=
                                                  (uint128_t)memory.used_bytes * max_bytes
                       : !memory.max_bytes && used_bytes > memory.used_bytes)) {
            memory.used_bytes = used_bytes;
            memory.max_bytes = max_bytes;
        }
        struct text policy = info_value(reply, "\nmaxmemory_policy:");
        memory.is_unknown |= reply && !policy.size;
        struct text kind = policy;
        if (text_take_prefix(&kind, "allkeys"))
            snprintf(memory.problem, sizeof memory.problem,
                     "Valkey's maxmemory-policy is %.*s, which evicts budgets and accounts; set it "
                     "to noeviction",
                     TEXT_ARG(policy));
    }
    return memory;
}
