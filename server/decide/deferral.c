/* Stored: each as a sized Settlement. */
#include "decide/deferral.h"

#include "base/bounds.h"

const Settlement *deferral_take(struct arena *arena, struct text *rest)
{
    struct text bytes;
    const char *problem;
    return take_sized(rest, &bytes)
               ? message_decode(arena, &ration__v1__settlement__descriptor, bytes, &problem)
               : NULL;
}

static bool covers(const Settlement *later, const Settlement *earlier)
{
    for (size_t i = 0; i < earlier->n_cost; i++) {
        const uint64_t *total =
            costs_find(later->cost, later->n_cost, from_wire(earlier->cost[i]->key));
        if (!total || (*total < earlier->cost[i]->value && !settlement_closes(later)))
            return false;
    }
    return settlement_closes(later) || later->release == earlier->release;
}

struct text deferral_add(struct arena *arena, struct text deferred, const Settlement *request)
{
    struct buffer out = {.arena = arena};
    size_t count = 0;
    for (const Settlement *earlier; (earlier = deferral_take(arena, &deferred));) {
        if (covers(request, earlier))
            continue;
        buffer_add_sized(&out, message_bytes(arena, earlier));
        count++;
    }
    if (count >= MAX_DEFERRED_SETTLES && !settlement_closes(request))
        return TEXT("");
    Settlement own = *request;
    own.receipt = to_wire(TEXT(""));
    buffer_add_sized(&out, message_bytes(arena, &own));
    return buffer_text(&out);
}
