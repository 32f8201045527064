/* Every method of the admin port. */
#include "api/methods.h"

#include "admin/admin.h"
#include "api/handlers.h"

#define METHOD(name, least_role, message, place, ...)                                 \
    {                                                                                 \
        TEXT_INIT("/ration.v1.Admin/" name), &DESCRIPTOR_OF(message),                 \
            .access = ACCESS_ADMIN, .role = ADMIN_ROLE_##least_role, .runs = (place), \
            .handle = __VA_ARGS__                                                     \
    }

const struct method admin_methods[] = {
    METHOD("SetHolder", BILLING, account, ON_WRITE_THREAD, admin_set_account,
           .account_kind = ACCOUNT_HOLDER, .lets_support_in = true),
    METHOD("GetHolder", READ, account_name, ON_LOOKUP_THREAD, admin_get_account,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("ListHolders", READ, page_request, ON_BULK_THREAD, admin_list_accounts,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("DeleteHolder", BILLING, account_name, ON_WRITE_THREAD, admin_delete_account,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("SetOrg", BILLING, account, ON_WRITE_THREAD, admin_set_account,
           .account_kind = ACCOUNT_ORG, .lets_support_in = true),
    METHOD("GetOrg", READ, account_name, ON_LOOKUP_THREAD, admin_get_account,
           .account_kind = ACCOUNT_ORG),
    METHOD("ListOrgs", READ, page_request, ON_BULK_THREAD, admin_list_accounts,
           .account_kind = ACCOUNT_ORG),
    METHOD("DeleteOrg", BILLING, account_name, ON_WRITE_THREAD, admin_delete_account,
           .account_kind = ACCOUNT_ORG),
    METHOD("CreateKey", BILLING, key, ON_WRITE_THREAD, admin_create_key),
    METHOD("RegisterKey", BILLING, key, ON_WRITE_THREAD, admin_register_key),
    METHOD("RevokeKey", BILLING, key, ON_WRITE_THREAD, admin_revoke_key),
    METHOD("RotateKey", BILLING, key_rotation, ON_WRITE_THREAD, admin_rotate_key),
    METHOD("ListKeys", READ, account_name, ON_LOOKUP_THREAD, admin_list_keys,
           .account_kind = ACCOUNT_HOLDER),
    METHOD("Grant", BILLING, credit, ON_WRITE_THREAD, admin_grant),
    METHOD("Import", BILLING, records, ON_BULK_THREAD, admin_import),
    METHOD("Export", ADMIN, page_request, ON_BULK_THREAD, admin_export),
    METHOD("GetActivity", READ, activity_request, ON_BULK_THREAD, admin_get_activity),
    METHOD("GetTop", READ, activity_request, ON_BULK_THREAD, admin_get_top),
    METHOD("GetNearest", READ, activity_request, ON_BULK_THREAD, admin_get_nearest),
    METHOD("ListUsage", READ, usage_query, ON_ARCHIVE_THREAD, admin_list_usage),
    METHOD("ListEvents", READ, event_query, ON_ARCHIVE_THREAD, admin_list_events),
    METHOD("GetUsage", READ, usage_request, ON_LOOKUP_THREAD, admin_get_usage),
    METHOD("Reset", SUPPORT, usage_request, ON_LOOKUP_THREAD, admin_reset),
    METHOD("Explain", READ, call, ON_LOOKUP_THREAD, admin_explain),
    METHOD("Check", READ, call, ON_LOOKUP_THREAD, limiter_check),
    METHOD("Consume", ADMIN, call, ON_LOOKUP_THREAD, limiter_consume),
    METHOD("Settle", ADMIN, settlement, ON_LOOKUP_THREAD, limiter_settle),
    METHOD("GetStatus", READ, empty, ON_EVENT_LOOP, admin_get_status),
    METHOD("GetPolicy", READ, empty, ON_EVENT_LOOP, admin_get_policy),
    METHOD("DiffPolicy", READ, policy, ON_BULK_THREAD, admin_diff_policy),
    {.handle = NULL},
};
