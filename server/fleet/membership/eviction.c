#include "fleet/membership/eviction.h"

#include <stdio.h>

#define SETTING "\nmaxmemory_policy:"

static bool is_first_on_its_node(const struct valkey *client, unsigned lane)
{
    for (unsigned other = 0; other < lane; other++)
        if (valkey_connected_at_ns(client, other) == valkey_connected_at_ns(client, lane))
            return false;
    return true;
}

/* Only the writers' lock has an expiry, so the volatile policies do no harm. */
struct eviction eviction_check(struct blocking *valkey)
{
    struct eviction eviction = {0};
    blocking_wake(valkey);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (!is_first_on_its_node(valkey->client, lane))
            continue;
        struct request request = {lane, .own_error = ""};
        request_add(&request, TEXT("INFO"));
        request_add(&request, TEXT("memory"));
        const redisReply *reply = blocking_call(valkey, &request);
        struct text policy = text_of(reply && reply->str ? strstr(reply->str, SETTING) : NULL);
        eviction.is_unknown |= reply && !text_take_prefix(&policy, SETTING);
        policy = text_take_until(&policy, '\r');
        struct text kind = policy;
        if (text_take_prefix(&kind, "allkeys"))
            snprintf(eviction.problem, sizeof eviction.problem,
                     "Valkey's maxmemory-policy is %.*s, which evicts budgets and accounts; set it "
                     "to noeviction",
                     TEXT_ARG(policy));
    }
    return eviction;
}
