/* Reads a file of any size line by line, with a progress bar on a terminal. */
#pragma once

#include "input/input.h"
#include "input/progress.h"

#define LINE_TOO_LONG "the line is longer than 1 MiB"

struct lines {
    struct input input;
    uint64_t number;  /* of the last line, from 1 */
    bool is_too_long; /* the last line was over MAX_LINE_BYTES, and is given as empty */
    bool has_failed;  /* reading broke off, and the cause is logged */

    struct buffer unread;
    size_t taken;
    size_t next_lf; /* 0 if it has to be looked for */
    bool follows_cr;
    bool is_at_end;
    struct progress progress;
};

/* NULL or "-" is standard input. Logs why it failed. Either way, close it. */
bool lines_open(struct lines *lines, const char *path, bool shows_progress);
/* False if reading broke off. */
bool lines_close(struct lines *lines);

/* The next line, without its LF, CRLF or CR. It lasts until the next call. */
bool lines_next_raw(struct lines *lines, struct text *line);
/* Likewise, but trimmed, and never blank. */
bool lines_next(struct lines *lines, struct text *line);

/* Prints "FILE:LINE: problem" on standard error. */
void lines_complain(const struct lines *lines, uint64_t number, const char *problem);
