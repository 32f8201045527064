#include "manage/support.h"

#include "base/bounds.h"
#include "base/timestamp.h"
#include "wire/field.h"

#define ONLY_OVERRIDES "set or clear single overrides, and change nothing else"

static bool is_brief(const struct change *change, uint64_t until_ms)
{
    return until_ms > change->wall_ms && until_ms <= change->wall_ms + MAX_SUPPORT_DAYS * DAY_MS;
}

/* Setting one hides the file's, and clearing one does not touch that. */
static const char *check_old(const struct change *change, struct layers record, struct text name)
{
    const struct limit *limit = policy_find_limit(change->policy, name);
    if (limit && limit->algorithm == &prepaid)
        return "not touch a balance";
    const struct account *const layers[] = {record.stored, record.file};
    const struct text names[] = {limit ? limit->name : name, limit ? limit->stored_name : name};
    for (size_t i = 0; i < 4; i++) {
        const struct override *old =
            layers[i / 2] ? overrides_find(&layers[i / 2]->overrides, names[i % 2], change->wall_ms)
                          : NULL;
        if (old && !is_brief(change, old->until_ms))
            return "not replace or clear a lasting override";
        if (old && old->overage.size)
            return "not touch an overage";
    }
    return NULL;
}

static const char *check_new(struct change *change, const Ration__V1__Override *override)
{
    uint64_t until_ms = 0;
    if (override && override->overage.len)
        return "not touch an overage";
    if (override)
        optional_time_parse(change->arena, "until", override->until, &until_ms);
    return is_brief(change, until_ms)
               ? NULL
               : arena_printf(change->arena, "set an override only with an `until` within %d days",
                              MAX_SUPPORT_DAYS);
}

static const char *check(struct change *change, enum account_kind kind, const Account *write)
{
    Account rest = *write;
    rest.name.len = rest.n_limits = rest.n_clear = 0;
    if (protobuf_c_message_get_packed_size(&rest.base))
        return ONLY_OVERRIDES;
    struct text name = from_wire(write->name);
    struct layers record = directory_find(change->registry->directory, change->policy, kind, name);
    /* An org's record decides its members' plan, and a new record would undo a deletion. */
    if (!record.stored && !record.file &&
        (kind == ACCOUNT_ORG || registry_find(change->registry, kind, name)))
        return "not make an org, or bring back a deleted account";
    const char *problem = NULL;
    for (size_t i = 0; !problem && i < write->n_limits; i++)
        if (!(problem = check_new(change, write->limits[i]->value)))
            problem = check_old(change, record, entry_key(write->limits[i]));
    for (size_t i = 0; !problem && i < write->n_clear; i++) {
        struct text field = from_wire(write->clear[i]);
        problem = text_take_prefix(&field, "limits.")
                      ? check_old(change, (struct layers){.stored = record.stored}, field)
                      : ONLY_OVERRIDES;
    }
    return problem;
}

enum change_result support_check(struct change *change, enum account_kind kind,
                                 const Account *write)
{
    const char *problem = check(change, kind, write);
    return problem ? change_refuse(change, CHANGE_NOT_PERMITTED,
                                   "a token with the role support may %s", problem)
                   : CHANGE_STAGED;
}
