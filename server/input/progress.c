#include "input/progress.h"

#include "base/memory.h"

#include <stdio.h>
#include <uv.h>

#define SHOWN_EVERY_NS 100000000

void progress_clear(const struct progress *progress)
{
    if (progress->is_shown)
        fputs("\r\033[K", stderr);
}

void progress_show(struct progress *progress, uint64_t done, uint64_t total, uint64_t line_count)
{
    static const char bar[] = "##############################";
    if (!progress->is_shown || uv_hrtime() - progress->shown_at_ns < SHOWN_EVERY_NS)
        return;
    progress->shown_at_ns = uv_hrtime();
    progress_clear(progress);
    if (total) {
        uint64_t percent = MIN(done * 100 / total, 100);
        fprintf(stderr, "[%-30.*s] %3lu%%  ", (int)(percent * 30 / 100), bar, percent);
    }
    fprintf(stderr, "%lu lines", line_count);
}
