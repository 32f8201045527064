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

/* One step of a scan. As blocking_call. */
static const redisReply *scan(struct sweeper *sweeper, const struct fleet *fleet,
                              struct blocking *valkey, unsigned hash, const struct purge *purge)
{
    /* Until it is verified, it may be another fleet's, and this replica's clock may be wrong. */
    const struct partition *partition =
        &fleet->partitions[partition_of(valkey->client, hash % LANE_COUNT)];
    if (!partition->verified_ns)
        return NULL;
    struct request request = {hash % LANE_COUNT, .script = &sweeper->script};
    request_add_number(&request, 1);
    request_add_hash(&request, hash);
    request_add_number(&request, sweeper->cursors[hash]);
    request_add_number(&request, fleet_now(fleet).steady_ms - KEPT_EXPIRED_MS);
    if (purge) {
        char owner[OWNER_BYTES];
        put_integer(owner, purge->owner, sizeof owner);
        request_add(&request, (struct text){owner, purge->owner ? sizeof owner : 0});
        request_add(&request, (struct text){(const char *)purge->limits, sizeof purge->limits});
    }
    const redisReply *reply = blocking_call(valkey, &request);
    return reply && text_to_number(reply_text(reply_at(reply, 0)), &sweeper->cursors[hash]) ? reply
                                                                                            : NULL;
}

/* Returns whether that paid. */
static bool sweep(struct sweeper *sweeper, const struct fleet *fleet, struct blocking *valkey,
                  unsigned hash)
{
    const redisReply *reply = scan(sweeper, fleet, valkey, hash, NULL);
    long long deleted = reply ? reply_at(reply, 2)->integer : 0;
    sweeper->lapsed_receipts += reply ? (uint64_t)reply_at(reply, 3)->integer : 0;
    return deleted &&
           (deleted * 3 >= reply_at(reply, 1)->integer || was_lately(fleet->last_full_ns));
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

const char *sweeper_purge(const struct fleet *fleet, struct blocking *valkey,
                          const struct purge *purge, uint64_t *count)
{
    struct sweeper sweeper;
    sweeper_init(&sweeper);
    for (unsigned lane = 0; lane < LANE_COUNT; lane += !sweeper.cursors[lane]) {
        const redisReply *reply = scan(&sweeper, fleet, valkey, lane, purge);
        if (!reply)
            return "Valkey cannot be used just now";
        *count += (uint64_t)reply_at(reply, 2)->integer;
    }
    return NULL;
}
