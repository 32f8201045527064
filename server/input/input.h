/* A file, gzipped or not, or standard input, as UTF-8. */
#pragma once

#include "base/buffer.h"

#include <zlib.h>

struct input {
    const char *name;
    int fd;
    gzFile file;          /* NULL for a pipe, where zlib would wait until its buffer is full */
    uint64_t total_bytes; /* 0 if unknown */
    bool has_begun;
    bool is_utf16;
    bool is_big_endian;
    struct buffer unconverted;
};

/* NULL or "-" is standard input. Logs why it failed. Either way, close it. */
bool input_open(struct input *input, const char *path);
void input_close(struct input *input);

enum input_result {
    INPUT_MORE,
    INPUT_END,
    INPUT_FAILED, /* the cause is logged */
};

/* Adds what it reads to `out`. */
enum input_result input_read(struct input *input, struct buffer *out);
/* How much of `total_bytes` it has read. */
uint64_t input_position(const struct input *input);
