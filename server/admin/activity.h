/* What the handlers that read activity share. */
#pragma once

#include "admin/admin.h"

#define BIT(kind) (1U << (kind))

typedef Ration__V1__ActivityRequest ActivityRequest;

/* For the time that the RPC's request gives. */
struct history_query activity_query_of(const struct rpc *rpc, uint64_t usual_span_ms);
/* False if it failed the RPC. */
bool admin_scan_activity(struct rpc *rpc, const struct history_query *query);
/* A copy without what only the stored form has. */
ActivityRow *activity_row_shown(struct arena *arena, const ActivityRow *row);
