/* Aligned columns for people. Control characters in a cell are escaped. */
#pragma once

#include "base/buffer.h"

#define MAX_COLUMNS 12

/* Set `arena` and zero the rest. */
struct columns {
    struct arena *arena;
    struct cell_text {
        const char *string;
        size_t width;
        size_t column;
    } * cells;
    size_t count;
    size_t column; /* of the next cell */
    size_t widths[MAX_COLUMNS];
    bool is_numeric[MAX_COLUMNS];
};

/* A whole row, from cells separated by tabs. */
void columns_heading(struct columns *columns, const char *cells);
/* An empty cell shows as "-". */
void columns_text(struct columns *columns, struct text text);
void columns_number(struct columns *columns, uint64_t number);
void columns_end_row(struct columns *columns);
void columns_print(const struct columns *columns);

/* Such as "1m 30s". */
struct text format_duration(struct arena *arena, uint64_t duration_ms);
/* With control characters escaped. */
const char *printable(struct arena *arena, struct text text);
