/* Reads a file of any size line by line, with a progress bar on a terminal. */
#pragma once

#include "base/buffer.h"
#include "cli/progress.h"

#define LINE_TOO_LONG "the line is longer than 1 MiB"

struct lines {
    const char *name;
    int fd;
    uint64_t number;  /* of the last line, from 1 */
    bool is_too_long; /* the last line was over MAX_LINE_BYTES, and is given as empty */
    bool has_failed;  /* reading broke off, and the cause is logged */

    struct buffer unread;
    size_t taken;
    bool is_at_end;
    uint64_t total_bytes; /* 0 if unknown */
    uint64_t read_bytes;
    struct progress progress;
};

/* NULL or "-" is standard input. Logs why it failed. */
bool lines_open(struct lines *lines, const char *path, bool shows_progress);
/* False if reading broke off. */
bool lines_close(struct lines *lines);

/* The next line that is not blank, trimmed. It lasts until the next call. */
bool lines_next(struct lines *lines, struct text *line);

/* Prints "FILE:LINE: problem" on standard error. */
void lines_complain(const struct lines *lines, uint64_t number, const char *problem);
