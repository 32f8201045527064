#include "admin/admin.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "fleet/replica.h"

#define USUAL_PAGE_SIZE 100

size_t admin_page_size(uint32_t asked)
{
    return asked ? MIN(asked, MAX_PAGE_SIZE) : USUAL_PAGE_SIZE;
}

bool admin_fails_on_disk(struct rpc *rpc, int error)
{
    if (error)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s", disk_problem(&rpc->arena, error));
    return error;
}

bool admin_fails_on_stall(struct rpc *rpc)
{
    bool is_stalled = journal_writer_status(rpc->engine->service->journal).is_stalled;
    if (is_stalled)
        rpc_fail(rpc, RPC_UNAVAILABLE, "the disk is stalled, and nothing was changed");
    return is_stalled;
}

uint64_t admin_wall_ms(const struct rpc *rpc)
{
    return clock_now(rpc->engine->service->store->clock).wall_ms;
}

const struct counters *admin_counters(const struct service *service)
{
    return service->replica ? service->replica->fleet.cache : service->local->counters;
}
