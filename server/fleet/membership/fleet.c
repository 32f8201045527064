#include "fleet/membership/fleet.h"

#include "base/memory.h"
#include "base/timestamp.h"

/* Time for every replica to connect again and pay. After a shorter outage, they need no longer
 * than it lasted. */
#define MAX_GRACE_NS (300ULL * NS_PER_MS)
#define OUTAGE_GAP_NS (200ULL * NS_PER_MS)
#define LATELY_NS (2000ULL * NS_PER_MS)

void fleet_init(struct fleet *fleet, struct fleet_settings settings, struct local_store *local)
{
    *fleet = (struct fleet){
        .store = {.clock = local->store.clock, .secret = local->store.secret},
        .settings = settings,
        .local = local,
        .cache = counters_create(settings.max_cache_bytes),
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
    return MAX(fleet->settings.timeout_ms, SECOND_MS);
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

static uint64_t since_ns(uint64_t then_ns)
{
    return then_ns ? uv_hrtime() - then_ns : UINT64_MAX;
}

void fleet_note_fallback(struct fleet *fleet, uint64_t partitions)
{
    uint64_t now_ns = uv_hrtime();
    fleet->last_fallback_ns = now_ns;
    fleet->fallback_count++;
    for (; partitions; partitions &= partitions - 1) {
        struct partition *partition = &fleet->partitions[__builtin_ctzll(partitions)];
        if (partition->is_away || since_ns(partition->outage_last_ns) > OUTAGE_GAP_NS)
            partition->outage_first_ns = partition->is_away ? 0 : now_ns;
        partition->outage_last_ns = now_ns;
    }
}

void fleet_note_full(struct fleet *fleet, unsigned partition, bool is_full)
{
    fleet->partitions[partition].is_full = is_full;
    if (is_full)
        fleet->last_full_ns = uv_hrtime();
}

bool fleet_is_in_grace(const struct fleet *fleet, unsigned lane)
{
    const struct partition *partition = &fleet->partitions[fleet->is_cluster ? lane : HOME_LANE];
    uint64_t first_ns = partition->outage_first_ns;
    uint64_t last_ns = MAX(first_ns, partition->outage_last_ns);
    return since_ns(last_ns) < MIN(last_ns - first_ns, MAX_GRACE_NS);
}

void fleet_announce_purge(struct fleet *fleet, const struct purge *purge)
{
    pthread_mutex_lock(&fleet->purges_lock);
    fleet->purges[fleet->purge_count++ % MAX_ANNOUNCED_PURGES] =
        (struct announced_purge){uv_hrtime(), *purge};
    pthread_mutex_unlock(&fleet->purges_lock);
}

bool was_lately(uint64_t then_ns)
{
    return since_ns(then_ns) < LATELY_NS;
}
