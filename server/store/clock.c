#include "store/clock.h"

#include "base/bounds.h"
#include "base/file.h"
#include "base/memory.h"

#include <time.h>

static int64_t read_ns(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

int64_t clock_boot_ns(void)
{
    return read_ns(CLOCK_BOOTTIME);
}

void clock_resume(struct clock *clock, struct instant last, uint64_t least_steady_ms)
{
    int64_t wall_ns = read_ns(CLOCK_REALTIME);
    uint64_t wall_ms = (uint64_t)wall_ns / NS_PER_MS;
    uint64_t steady_ms = last.steady_ms + (wall_ms - MIN(wall_ms, last.wall_ms));
    steady_ms = MAX(steady_ms, least_steady_ms);
    /* Both clocks tick together, so that the distance between them holds still. */
    int64_t steady_ns = (int64_t)steady_ms * NS_PER_MS + wall_ns % NS_PER_MS;
    *clock = (struct clock){.steady_offset_ns = steady_ns - read_ns(CLOCK_BOOTTIME)};
}

bool clock_continue(struct clock *clock, int64_t steady_offset_ns, uint64_t least_steady_ms)
{
    struct clock continued = {.steady_offset_ns = steady_offset_ns};
    bool is_plausible = clock_now(&continued).steady_ms >= least_steady_ms;
    if (is_plausible)
        *clock = continued;
    return is_plausible;
}

struct text clock_boot_id(struct arena *arena)
{
    struct buffer id = {.arena = arena};
    /* A container may have its clocks shifted. */
    if (file_read("/proc/sys/kernel/random/boot_id", KIB, &id) == 0)
        file_read("/proc/self/timens_offsets", KIB, &id);
    return buffer_text(&id);
}

struct instant clock_now(const struct clock *clock)
{
    if (clock->is_manual)
        return clock->manual;
    int64_t wall_ns = read_ns(CLOCK_REALTIME);
    int64_t steady_ns = read_ns(CLOCK_BOOTTIME) + clock->steady_offset_ns;
    return (struct instant){
        .steady_ms = (uint64_t)(steady_ns / NS_PER_MS),
        .wall_ms = (uint64_t)((wall_ns - steady_ns % NS_PER_MS + NS_PER_MS / 2) / NS_PER_MS),
    };
}
