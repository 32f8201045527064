/* The steps of several files, in the order of their times. Rotated logs may thus be given in any
 * order, and those of several gateways together. */
#pragma once

#include "input/lines.h"
#include "replay/trace.h"

struct trace {
    struct lines lines;
    const char *folder;
    /* Of its next line. */
    struct arena arena;
    struct trace_step step;
    const char *problem; /* why that is no step */
    bool has_line;
};

struct traces {
    struct trace *items;
    size_t count;
    struct trace *last;
};

/* With no paths, standard input. Logs why it failed. Either way, close them. */
bool traces_open(struct traces *traces, struct arena *arena, char *const *paths, size_t count,
                 bool shows_progress);
/* False if reading broke off. */
bool traces_close(struct traces *traces);

/* The one whose line is next, or NULL. That line lasts until the next call. */
struct trace *traces_next(struct traces *traces);
