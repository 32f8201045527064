#include "daemon/machine.h"

#include "base/bounds.h"
#include "base/file.h"
#include "base/memory.h"

#include <uv.h>

/* The least that a cgroup v2 file allows, from the process's own group up. It holds "max", a
 * number, or a quota and its period. libuv 1.44 reads only cgroup v1. */
static uint64_t cgroup_limit(const char *file_name)
{
    struct arena arena = {0};
    struct buffer own = {.arena = &arena};
    file_read("/proc/self/cgroup", MIB, &own);
    struct text group = {0};
    for (struct text rest = buffer_text(&own); rest.size && !text_take_prefix(&group, "0::");)
        group = text_take_until(&rest, '\n');

    uint64_t least = UINT64_MAX;
    for (size_t size = 0; size <= group.size; size++) {
        if (size < group.size && group.data[size] != '/')
            continue;
        struct buffer content = {.arena = &arena};
        file_read(arena_printf(&arena, "/sys/fs/cgroup%.*s/%s", (int)size, size ? group.data : "",
                               file_name),
                  KIB, &content);
        struct text rest = text_trim(buffer_text(&content));
        uint64_t amount, period;
        if (!text_to_number(text_take_until(&rest, ' '), &amount))
            continue;
        if (text_to_number(rest, &period) && period)
            amount = (amount + period - 1) / period;
        least = MIN(least, amount);
    }
    arena_free(&arena);
    return least;
}

uint64_t machine_cpu_count(void)
{
    uint64_t allowed = cgroup_limit("cpu.max");
    return MAX(MIN(uv_available_parallelism(), allowed), 1);
}

uint64_t machine_memory_bytes(void)
{
    uint64_t allowed = cgroup_limit("memory.max");
    uint64_t allowed_by_v1 = uv_get_constrained_memory();
    if (allowed_by_v1)
        allowed = MIN(allowed, allowed_by_v1);
    return MIN(uv_get_total_memory(), allowed);
}
