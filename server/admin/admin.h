/* The handlers of ration.v1.Admin. They run on the admin thread, which may wait for the disk. */
#pragma once

#include "rpc/rpc.h"

void admin_set_account(struct rpc *rpc);
void admin_get_account(struct rpc *rpc);
void admin_list_accounts(struct rpc *rpc);
void admin_delete_account(struct rpc *rpc);
void admin_create_key(struct rpc *rpc);
void admin_register_key(struct rpc *rpc);
void admin_revoke_key(struct rpc *rpc);
void admin_import(struct rpc *rpc);
void admin_export(struct rpc *rpc);

void admin_get_activity(struct rpc *rpc);
void admin_get_top(struct rpc *rpc);

void admin_get_usage(struct rpc *rpc);
void admin_reset(struct rpc *rpc);
void admin_explain(struct rpc *rpc);

void admin_get_status(struct rpc *rpc);
void admin_get_policy(struct rpc *rpc);
void admin_diff_policy(struct rpc *rpc);

/* Fails the RPC, and returns true, if `error` is LMDB's. */
bool admin_fails_on_disk(struct rpc *rpc, int error);
/* The same for a disk that is stalled. Waiting for it would hold up status and metrics. */
bool admin_fails_on_stall(struct rpc *rpc);
uint64_t admin_wall_ms(const struct rpc *rpc);
