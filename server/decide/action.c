#include "decide/action.h"

const struct action_traits action_traits[ACTION_COUNT] = {
    [ACTION_CHECK] = {"check", .passes_gate = true, .may_refuse = true},
    [ACTION_CONSUME] = {"consume", .passes_gate = true, .may_refuse = true, .writes = true},
    [ACTION_CHARGE] = {"charge", .writes = true, .is_correction = true},
    [ACTION_REFUND] = {"refund", .writes = true, .gives_back = true, .is_correction = true},
};
