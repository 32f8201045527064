/* A call as it arrives: what makes it well-formed, and its maps. */
#pragma once

#include "base/address.h"
#include "wire/message.h"

#include <ration/v1/ration.pb-c.h>

typedef Ration__V1__Call Call;
typedef Ration__V1__Decision Decision;
typedef Ration__V1__Decision__Outcome Outcome;
typedef Ration__V1__LimitState LimitState;
typedef Ration__V1__Header Header;
typedef Ration__V1__Call__CostEntry CostEntry;

#define OUTCOME(name) RATION__V1__DECISION__OUTCOME__##name
#define OUTCOME_COUNT (OUTCOME(OUT_OF_CREDIT) + 1)

/* Returns what is wrong, naming the field, or NULL. Parses `ip` if the call has one. */
const char *call_check(struct arena *arena, const Call *call, struct address *ip);

const char *costs_check(struct arena *arena, CostEntry *const *costs, size_t count);

/* For any name that ration keeps or repeats. Returns what is wrong, or NULL. */
const char *name_check(struct arena *arena, const char *field, struct text name);

/* Empty unless it is fit for a header. */
struct text call_request_id(const Call *call);

/* If a key is repeated, the last one counts, as in any protobuf map. */
struct text call_attribute(const Call *call, struct text name);
const uint64_t *costs_find(CostEntry *const *costs, size_t count, struct text unit);

static inline const uint64_t *call_cost(const Call *call, struct text unit)
{
    return costs_find(call->cost, call->n_cost, unit);
}

/* For a call that is being built in `arena`. */
void call_add_attribute(struct arena *arena, Call *call, struct text name, struct text value);
void call_add_cost(struct arena *arena, Call *call, struct text unit, uint64_t amount);

/* Writes bytes that two calls share only if they are the same, `request_id` aside. */
void call_write_fingerprint(struct buffer *out, const Call *call);
