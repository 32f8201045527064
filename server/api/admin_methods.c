/* Every method of the admin port. */
#include "api/methods.h"

#include "admin/admin.h"
#include "api/handlers.h"

#define METHOD(name, message, place, ...)                                  \
    {                                                                      \
        TEXT_INIT("/ration.v1.Admin/" name), &DESCRIPTOR_OF(message),      \
            .access = ACCESS_ADMIN, .runs = (place), .handle = __VA_ARGS__ \
    }

const struct method admin_methods[] = {
    METHOD("SetHolder", account, ON_WRITE_THREAD, admin_set_account,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("GetHolder", account_name, ON_LOOKUP_THREAD, admin_get_account,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("ListHolders", page_request, ON_BULK_THREAD, admin_list_accounts,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("DeleteHolder", account_name, ON_WRITE_THREAD, admin_delete_account,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("SetOrg", account, ON_WRITE_THREAD, admin_set_account, .account_kind = ACCOUNT_ORG),
    METHOD("GetOrg", account_name, ON_LOOKUP_THREAD, admin_get_account,
           .account_kind = ACCOUNT_ORG),
    METHOD("ListOrgs", page_request, ON_BULK_THREAD, admin_list_accounts,
           .account_kind = ACCOUNT_ORG),
    METHOD("DeleteOrg", account_name, ON_WRITE_THREAD, admin_delete_account,
           .account_kind = ACCOUNT_ORG),
    METHOD("CreateKey", key, ON_WRITE_THREAD, admin_create_key),
    METHOD("RegisterKey", key, ON_WRITE_THREAD, admin_register_key),
    METHOD("RevokeKey", key, ON_WRITE_THREAD, admin_revoke_key),
    METHOD("Import", records, ON_BULK_THREAD, admin_import),
    METHOD("Export", page_request, ON_BULK_THREAD, admin_export),
    METHOD("GetActivity", activity_request, ON_BULK_THREAD, admin_get_activity),
    METHOD("GetTop", activity_request, ON_BULK_THREAD, admin_get_top),
    METHOD("GetUsage", usage_request, ON_LOOKUP_THREAD, admin_get_usage),
    METHOD("Reset", usage_request, ON_LOOKUP_THREAD, admin_reset),
    METHOD("Explain", call, ON_LOOKUP_THREAD, admin_explain),
    METHOD("Check", call, ON_LOOKUP_THREAD, limiter_check),
    METHOD("Consume", call, ON_LOOKUP_THREAD, limiter_consume),
    METHOD("Settle", settlement, ON_LOOKUP_THREAD, limiter_settle),
    METHOD("GetStatus", empty, ON_EVENT_LOOP, admin_get_status),
    METHOD("GetPolicy", empty, ON_EVENT_LOOP, admin_get_policy),
    METHOD("DiffPolicy", policy, ON_BULK_THREAD, admin_diff_policy),
    {.handle = NULL},
};
