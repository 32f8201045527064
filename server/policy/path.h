/* A request's path as lower-case, decoded segments. */
#pragma once

#include "base/arena.h"

struct segments {
    struct text *items;
    size_t count;
};

/* Back ends disagree on what an odd path means, so it has two readings. */
struct path {
    struct segments readings[2];
    size_t reading_count;
    bool is_odd; /* so it earns no exemption */
};

/* `target` may have a scheme, host, query and fragment. The result may point into it. */
void path_read(struct arena *arena, struct text target, struct path *path);

/* Percent-decoded, then in lower case. */
struct text path_normalise_segment(struct arena *arena, struct text segment);
/* It may be the same text. */
struct text percent_decode(struct arena *arena, struct text text);
