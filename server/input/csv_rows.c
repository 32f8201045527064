#include "input/csv_rows.h"

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

void csv_rows_open(struct csv_rows *rows, char separator)
{
    *rows = (struct csv_rows){0};
    csv_init(&rows->parser, CSV_STRICT | CSV_REPALL_NL);
    csv_set_delim(&rows->parser, (unsigned char)separator);
    csv_set_space_func(&rows->parser, is_space);
}

void csv_rows_close(struct csv_rows *rows)
{
    csv_free(&rows->parser);
}

void csv_rows_begin(struct csv_rows *rows, struct arena *arena)
{
    csv_fini(&rows->parser, NULL, NULL, NULL); /* drops what a broken row has left */
    rows->arena = arena;
    rows->count = 0;
    rows->is_whole = false;
}

static void on_cell(void *bytes, size_t size, void *context)
{
    struct csv_rows *rows = context;
    *ARENA_PUSH(rows->arena, rows->cells, rows->count) =
        arena_copy(rows->arena, text_trim((struct text){bytes, size}));
}

static void on_row(int terminator, void *context)
{
    (void)terminator;
    ((struct csv_rows *)context)->is_whole = true;
}

bool csv_rows_add_line(struct csv_rows *rows, struct text line)
{
    return (!line.size ||
            csv_parse(&rows->parser, line.data, line.size, on_cell, on_row, rows) == line.size) &&
           csv_parse(&rows->parser, "\n", 1, on_cell, on_row, rows) == 1;
}
