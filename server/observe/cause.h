/* Who was refused and by what, in the words that activity and summaries use. */
#pragma once

#include "decide/subject.h"

/* The limit's name, or a word for the gate's reason, such as "disabled" or "key_expired". */
struct text refusal_cause(const struct decision *decision);
