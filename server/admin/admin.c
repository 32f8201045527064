#include "admin/admin.h"

#include "api/handlers.h"

#define METHOD(name, message, ...)                                                            \
    {                                                                                         \
        TEXT_INIT("/ration.v1.Admin/" name), &DESCRIPTOR_OF(message), .access = ACCESS_ADMIN, \
                                                                      .handle = __VA_ARGS__   \
    }

const struct method admin_methods[] = {
    METHOD("SetHolder", account, admin_set_account, .account_kind = ACCOUNT_HOLDER),
    METHOD("GetHolder", account_name, admin_get_account, .account_kind = ACCOUNT_HOLDER),
    METHOD("ListHolders", page_request, admin_list_accounts, .account_kind = ACCOUNT_HOLDER),
    METHOD("DeleteHolder", account_name, admin_delete_account, .account_kind = ACCOUNT_HOLDER),
    METHOD("SetOrg", account, admin_set_account, .account_kind = ACCOUNT_ORG),
    METHOD("GetOrg", account_name, admin_get_account, .account_kind = ACCOUNT_ORG),
    METHOD("ListOrgs", page_request, admin_list_accounts, .account_kind = ACCOUNT_ORG),
    METHOD("DeleteOrg", account_name, admin_delete_account, .account_kind = ACCOUNT_ORG),
    METHOD("CreateKey", key, admin_create_key),
    METHOD("RegisterKey", key, admin_register_key),
    METHOD("RevokeKey", key, admin_revoke_key),
    METHOD("Import", records, admin_import),
    METHOD("Export", page_request, admin_export),
    METHOD("GetActivity", activity_request, admin_get_activity),
    METHOD("GetTop", activity_request, admin_get_top),
    METHOD("GetUsage", usage_request, admin_get_usage),
    METHOD("Reset", usage_request, admin_reset),
    METHOD("Explain", call, admin_explain),
    METHOD("Check", call, limiter_check),
    METHOD("Consume", call, limiter_consume),
    METHOD("GetStatus", empty, admin_get_status),
    METHOD("GetPolicy", empty, admin_get_policy),
    METHOD("DiffPolicy", policy, admin_diff_policy),
    {.handle = NULL},
};

bool admin_fails_on_disk(struct rpc *rpc, int error)
{
    if (error)
        rpc_fail(rpc, RPC_UNAVAILABLE,
                 "the data folder cannot be used just now, and nothing was changed: %s",
                 mdb_strerror(error));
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
    return clock_now(&rpc->engine->service->clock).wall_ms;
}
