/* The errors found in one policy file, reported as a compiler would. */
#pragma once

#include "base/buffer.h"

/* Both count from 1. */
struct place {
    uint32_t line;
    uint32_t column;
};

struct problem {
    struct place place;
    const char *message;
    bool hides_line; /* it may hold a secret */
};

/* Set `arena` and zero the rest. */
struct problems {
    struct arena *arena;
    struct problem *items;
    size_t count;
    bool are_warnings;
};

/* Once it is full, further problems are dropped. */
bool problems_are_full(const struct problems *problems);

__attribute__((format(printf, 3, 4))) void
problems_add(struct problems *problems, struct place place, const char *format, ...);

/* In the file's order. With `source`, each shows its line and a caret. */
void problems_write(struct problems *problems, const char *file_name, struct text source,
                    struct buffer *out);
