/* Finds the valid name that a misspelling was meant to be. */
#pragma once

#include "base/map.h"

/* Set `given`, offer each valid name, then ask for the hint. */
struct suggestion {
    struct text given;
    struct text best;
    size_t best_distance;
};

void suggestion_offer(struct suggestion *suggestion, struct text name);
/* `; did you mean "name"?`, or "" if no name is near. */
const char *suggestion_hint(const struct suggestion *suggestion, struct arena *arena);
/* The same, for a name that `names` does not have. */
const char *suggestion_among(const struct map *names, struct text given, struct arena *arena);
