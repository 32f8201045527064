/* The handlers of ration.v1.Admin, and the admin port's pages. api/admin_methods.c says which of
 * them may wait. */
#pragma once

#include "rpc/exchange.h"
#include "wire/admin.h"

void admin_set_account(struct rpc *rpc);
void admin_get_account(struct rpc *rpc);
void admin_list_accounts(struct rpc *rpc);
void admin_delete_account(struct rpc *rpc);
void admin_create_key(struct rpc *rpc);
void admin_register_key(struct rpc *rpc);
void admin_revoke_key(struct rpc *rpc);
void admin_rotate_key(struct rpc *rpc);
void admin_list_keys(struct rpc *rpc);
void admin_grant(struct rpc *rpc);
void admin_import(struct rpc *rpc);
void admin_export(struct rpc *rpc);

void admin_get_activity(struct rpc *rpc);
void admin_get_top(struct rpc *rpc);
void admin_get_nearest(struct rpc *rpc);

void admin_list_usage(struct rpc *rpc);
void admin_list_events(struct rpc *rpc);

void admin_get_usage(struct rpc *rpc);
void admin_reset(struct rpc *rpc);
void admin_explain(struct rpc *rpc);

void admin_get_status(struct rpc *rpc);
void admin_get_policy(struct rpc *rpc);
void admin_diff_policy(struct rpc *rpc);

void metrics_handle(struct exchange *exchange);
void dashboard_respond(struct exchange *exchange, unsigned status);
/* False if the path is none of its scripts or styles. They hold no data, and need no token. */
bool dashboard_respond_with_file(struct exchange *exchange);

/* Fails the RPC, and returns true, if `error` is LMDB's. */
bool admin_fails_on_disk(struct rpc *rpc, int error);
/* The same for a disk that is stalled. */
bool admin_fails_on_stall(struct rpc *rpc);
/* Moves the ends of an account's windows now, rather than at its next call. */
void admin_follow_anchor(struct rpc *rpc, enum account_kind kind, ProtobufCBinaryData name);
/* Sets `last_used` in each of its keys. False if it failed the RPC. */
bool admin_add_last_uses(struct rpc *rpc, const Account *holder);
size_t admin_page_size(uint32_t asked);
uint64_t admin_wall_ms(const struct rpc *rpc);
/* Those that status and metrics describe. */
const struct counters *admin_counters(const struct service *service);
