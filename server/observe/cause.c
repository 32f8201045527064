#include "observe/cause.h"

struct text refusal_cause(const struct decision *decision)
{
    if (decision->refuser)
        return decision->refuser->limit->name;
    switch (decision->reply.outcome) {
    case OUTCOME(FORBIDDEN):
        return TEXT("disabled");
    case OUTCOME(SUBSCRIPTION_REQUIRED):
        return TEXT("subscription_required");
    case OUTCOME(UNAUTHENTICATED):
        return TEXT("unauthenticated");
    case OUTCOME(UNAVAILABLE):
        return TEXT("unavailable");
    case OUTCOME(RATE_LIMITED):
        return TEXT("open_receipts");
    default:
        return TEXT("invalid_call");
    }
}

void write_counted(struct buffer *out, const struct address *address, unsigned ipv6_prefix)
{
    struct address counted = address_counted(address, ipv6_prefix);
    address_format(out, &counted);
    if (!address_is_ipv4(&counted) && ipv6_prefix < 128) {
        buffer_add_char(out, '/');
        buffer_add_number(out, ipv6_prefix);
    }
}

void write_counted_address(struct buffer *out, const struct decision *decision)
{
    if (decision->caller.has_ip)
        write_counted(out, &decision->caller.ip, decision->policy->ipv6_prefix);
    else
        buffer_add_string(out, "(no address)");
}
