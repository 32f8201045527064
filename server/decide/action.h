/* What a call asks for. */
#pragma once

#include <stdbool.h>

/* The values are hashed into stored keys: add new ones at the end. */
enum action {
    ACTION_CHECK,
    ACTION_CONSUME,
    ACTION_CHARGE,
    ACTION_REFUND,
    ACTION_COUNT,
};

struct action_traits {
    const char *name; /* in traces and metrics */
    bool passes_gate; /* a disabled or unsubscribed caller is stopped before its limits */
    bool may_refuse;
    bool writes;
    bool gives_back;
    /* It corrects an earlier call. So it touches only the units that its cost names, and finds that
     * call's key by its id too, whatever has become of the key since. */
    bool is_correction;
};

extern const struct action_traits action_traits[ACTION_COUNT];
