/* Rows of CSV, on libcsv. */
#pragma once

#include "base/buffer.h"

#include <csv.h>

struct csv_rows {
    struct csv_parser parser;
    struct arena *arena;
    struct text *cells; /* trimmed */
    size_t count;
    bool is_whole;
};

void csv_rows_open(struct csv_rows *rows, char separator);
void csv_rows_close(struct csv_rows *rows);

/* Starts a row, whose cells will be in `arena`. */
void csv_rows_begin(struct csv_rows *rows, struct arena *arena);
/* Adds a line to the row, which is whole afterwards unless a quote is still open. False if the line
 * has a stray quote. */
bool csv_rows_add_line(struct csv_rows *rows, struct text line);
