/* A progress bar on standard error. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    bool is_shown; /* only for a terminal */
    uint64_t shown_at_ns;
};

/* With a `total` of 0, it shows just the lines. */
void progress_show(struct progress *progress, uint64_t done, uint64_t total, uint64_t line_count);
void progress_clear(const struct progress *progress);
