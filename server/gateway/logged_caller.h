/* The caller as one word for the user field of a gateway's access log, from which `replay` can make
 * the call again: `alice;key=ci;host=api.example`, `-;invalid_key` or `-;anonymous`. */
#pragma once

#include "decide/decision.h"

struct text logged_caller_format(const struct decision *decision);
/* False, with nothing changed, if the user is not in this form. */
bool logged_caller_parse(struct arena *arena, struct text user, Call *call, bool *is_preflight);
