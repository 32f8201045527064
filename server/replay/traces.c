#include "replay/traces.h"

#include "base/memory.h"

#include <libgen.h>

static void read_line(struct trace *trace)
{
    struct text line;
    do {
        arena_free(&trace->arena);
        trace->step.is_no_request = false;
        trace->has_line = lines_next(&trace->lines, &line);
        if (trace->has_line)
            trace->problem = trace->lines.is_too_long
                                 ? LINE_TOO_LONG
                                 : trace_step_parse(&trace->arena, line, &trace->step);
    } while (trace->step.is_no_request);
}

bool traces_open(struct traces *traces, struct arena *arena, char *const *paths, size_t count,
                 bool shows_progress)
{
    *traces = (struct traces){.items = ARENA_NEW(arena, struct trace, MAX(count, 1))};
    while (traces->count < MAX(count, 1)) {
        const char *path = count ? paths[traces->count] : NULL;
        struct trace *trace = &traces->items[traces->count++];
        trace->folder = path ? dirname(arena_printf(arena, "%s", path)) : ".";
        if (!lines_open(&trace->lines, path, shows_progress))
            return false;
    }
    for (size_t i = 0; i < traces->count; i++)
        read_line(&traces->items[i]);
    return true;
}

bool traces_close(struct traces *traces)
{
    bool are_read = true;
    for (size_t i = 0; i < traces->count; i++) {
        are_read &= lines_close(&traces->items[i].lines);
        arena_free(&traces->items[i].arena);
    }
    return are_read;
}

struct trace *traces_next(struct traces *traces)
{
    if (traces->last)
        read_line(traces->last);
    struct trace *next = NULL;
    for (struct trace *trace = traces->items; trace < traces->items + traces->count; trace++) {
        if (trace->lines.has_failed)
            return NULL;
        if (trace->has_line && trace->problem)
            return traces->last = trace;
        if (trace->has_line && (!next || trace->step.at_ms < next->step.at_ms))
            next = trace;
    }
    return traces->last = next;
}
