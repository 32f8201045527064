#include "fleet/counters/sweeper.h"

#include "base/embed.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

/* Well past any difference between the replicas' clocks. It also spares a caller who comes back
 * soon a deletion and an insertion. */
#define KEPT_EXPIRED_MS (5 * SECOND_MS)
#define MAX_RUN_NS (500ULL * NS_PER_MS)

EMBED_FILE(sweeper_source, EMBEDDED_FILE)

void sweeper_init(struct sweeper *sweeper)
{
    *sweeper = (struct sweeper){.script = script_of(sweeper_source())};
}

void sweeper_run(struct sweeper *sweeper, const struct fleet *fleet, struct blocking *valkey)
{
    for (uint64_t end_ns = uv_hrtime() + MAX_RUN_NS; uv_hrtime() < end_ns;) {
        unsigned lane = sweeper->next_lane++ % LANE_COUNT;
        struct request request = {lane, .script = &sweeper->script};
        request_add_number(&request, 1);
        request_add_key(&request, lane, VALUES_KEY);
        request_add_number(&request, sweeper->cursors[lane]);
        request_add_number(&request, fleet_now(fleet).steady_ms - KEPT_EXPIRED_MS);
        const redisReply *reply = blocking_call(valkey, &request);
        if (!reply || !text_to_number(reply_text(reply_at(reply, 0)), &sweeper->cursors[lane]))
            return;
        /* A Valkey that answers this but no heartbeat is full, and then any gain is worth it. */
        long long deleted = reply_at(reply, 2)->integer;
        if (!deleted || (deleted * 3 < reply_at(reply, 1)->integer && !fleet->is_away))
            return;
    }
}
