#include "fleet/membership/fleet.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/timestamp.h"

/* Time for every replica to connect again and settle. After a shorter outage, they need no longer
 * than it lasted. */
#define MAX_GRACE_MS 300
#define OUTAGE_GAP_MS 100
#define LATELY_MS (2 * SECOND_MS)

EMBED_FILE(commit_source, EMBEDDED_FILE)

void fleet_init(struct fleet *fleet, struct valkey_target *target, uint64_t timeout_ms,
                struct local_store *local, uint64_t max_cache_bytes)
{
    *fleet = (struct fleet){
        .store = {.clock = local->store.clock, .secret = local->store.secret},
        .target = target,
        .timeout_ms = timeout_ms,
        .local = local,
        .cache = counters_create(max_cache_bytes),
        .commit_script = script_of(commit_source()),
        .clock_offset_ns =
            (int64_t)clock_now(local->store.clock).wall_ms * NS_PER_MS - clock_boot_ns(),
        .replica_count = 1,
    };
}

void fleet_free(struct fleet *fleet)
{
    counters_free(fleet->cache);
}

uint64_t fleet_patience_ms(const struct fleet *fleet)
{
    return MAX(fleet->timeout_ms, SECOND_MS);
}

struct instant fleet_now(const struct fleet *fleet)
{
    if (fleet->store.clock->is_manual)
        return clock_now(fleet->store.clock);
    uint64_t wall_ms = (uint64_t)((clock_boot_ns() + fleet->clock_offset_ns) / NS_PER_MS);
    return (struct instant){wall_ms + fleet->steady_shift_ms, wall_ms};
}

void fleet_set_clock(struct fleet *fleet, const redisReply *time, int64_t asked_ns)
{
    uint64_t seconds, microseconds;
    if (!text_to_number(reply_text(reply_at(time, 0)), &seconds) ||
        !text_to_number(reply_text(reply_at(time, 1)), &microseconds))
        return;
    /* It read its clock between the request and the reply. A slow reply thus moves nothing. */
    int64_t time_ns = (int64_t)(seconds * 1000000 + microseconds) * 1000;
    int64_t least_ns = time_ns - clock_boot_ns();
    if (fleet->clock_offset_ns < least_ns || fleet->clock_offset_ns > time_ns - asked_ns)
        fleet->clock_offset_ns = least_ns;
}

static uint64_t boot_ms(void)
{
    return (uint64_t)(clock_boot_ns() / NS_PER_MS);
}

static uint64_t since_ms(uint64_t then_ms)
{
    return then_ms ? boot_ms() - then_ms : UINT64_MAX;
}

void fleet_note_fallback(struct fleet *fleet, uint64_t lanes)
{
    uint64_t now_ms = boot_ms();
    fleet->last_fallback_ms = now_ms;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct outage *outage = &fleet->outages[lane];
        if (!(lanes >> lane & 1) || outage->last_ms >= now_ms)
            continue;
        if (fleet->is_away || now_ms - outage->last_ms > OUTAGE_GAP_MS)
            outage->first_ms = fleet->is_away ? 0 : now_ms;
        outage->last_ms = now_ms;
    }
}

bool fleet_is_in_grace(const struct fleet *fleet, unsigned lane)
{
    uint64_t first_ms = fleet->outages[lane].first_ms;
    uint64_t last_ms = MAX(first_ms, fleet->outages[lane].last_ms);
    return since_ms(last_ms) < MIN(last_ms - first_ms, MAX_GRACE_MS);
}

bool fleet_has_fallen_back_lately(const struct fleet *fleet)
{
    return since_ms(fleet->last_fallback_ms) < LATELY_MS;
}
