/* Who was refused and by what, in the words that activity and summaries use. */
#pragma once

#include "decide/subject.h"

/* The limit's name, or for the gate "disabled", "subscription_required" or "unauthenticated". */
struct text refusal_cause(const struct decision *decision);
