#include "fleet/counters/sweeper.h"

#include "base/embed.h"
#include "base/timestamp.h"

/* Well past any difference between the replicas' clocks. It also spares a caller who comes back
 * soon a deletion and an insertion. */
#define KEPT_EXPIRED_MS (5 * SECOND_MS)
#define MAX_RUN_NS (500ULL * NS_PER_MS)

EMBED_FILE(sweeper_source, EMBEDDED_FILE)

void sweeper_init(struct sweeper *sweeper)
{
    *sweeper = (struct sweeper){.script = script_of(sweeper_source())};
}

/* Returns whether that paid. */
static bool sweep(struct sweeper *sweeper, const struct fleet *fleet, struct blocking *valkey,
                  unsigned hash)
{
    /* Until it is verified, it may be another fleet's, and this replica's clock may be wrong. */
    const struct partition *partition =
        &fleet->partitions[partition_of(valkey->client, hash % LANE_COUNT)];
    if (!partition->verified_ns)
        return false;
    struct request request = {hash % LANE_COUNT, .script = &sweeper->script};
    request_add_number(&request, 1);
    request_add_hash(&request, hash);
    request_add_number(&request, sweeper->cursors[hash]);
    request_add_number(&request, fleet_now(fleet).steady_ms - KEPT_EXPIRED_MS);
    const redisReply *reply = blocking_call(valkey, &request);
    if (!reply || !text_to_number(reply_text(reply_at(reply, 0)), &sweeper->cursors[hash]))
        return false;
    long long deleted = reply_at(reply, 2)->integer;
    return deleted && (deleted * 3 >= reply_at(reply, 1)->integer || partition->is_full);
}

void sweeper_run(struct sweeper *sweeper, const struct fleet *fleet, struct blocking *valkey)
{
    uint64_t end_ns = uv_hrtime() + MAX_RUN_NS;
    for (unsigned area = 0; area < AREA_COUNT; area++)
        while (sweep(sweeper, fleet, valkey,
                     area * LANE_COUNT + sweeper->next_lanes[area]++ % LANE_COUNT) &&
               uv_hrtime() < end_ns)
            continue;
}
