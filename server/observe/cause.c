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
        return !decision->caller.ended_key              ? TEXT("unauthenticated")
               : decision->caller.ended_key->is_revoked ? TEXT("key_revoked")
                                                        : TEXT("key_expired");
    case OUTCOME(UNAVAILABLE):
        return TEXT("unavailable");
    case OUTCOME(RATE_LIMITED):
        return TEXT("open_receipts");
    default:
        return TEXT("invalid_call");
    }
}
