#include "command/columns.h"

#include "base/escape.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <stdio.h>
#include <uniwidth.h>

const char *printable(struct arena *arena, struct text text)
{
    struct buffer out = {.arena = arena};
    escape_controls(&out, text);
    return buffer_string(&out);
}

void columns_text(struct columns *columns, struct text text)
{
    const char *string = printable(columns->arena, text_or(text, TEXT("-")));
    size_t width = (size_t)u8_strwidth((const uint8_t *)string, "UTF-8");
    size_t column = columns->column++;
    *ARENA_PUSH(columns->arena, columns->cells, columns->count) =
        (struct cell_text){string, width, column};
    columns->widths[column] = MAX(columns->widths[column], width);
}

void columns_number(struct columns *columns, uint64_t number)
{
    columns->is_numeric[columns->column] = true;
    columns_text(columns, text_of(arena_printf(columns->arena, "%lu", number)));
}

void columns_end_row(struct columns *columns)
{
    columns->column = 0;
}

void columns_heading(struct columns *columns, const char *cells)
{
    for (struct text rest = text_of(cells); rest.size;)
        columns_text(columns, text_take_until(&rest, '\t'));
    columns_end_row(columns);
}

void columns_print(const struct columns *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        const struct cell_text *cell = &columns->cells[i];
        bool is_last = i + 1 == columns->count || cell[1].column == 0;
        int padding = (int)(columns->widths[cell->column] - cell->width);
        bool is_numeric = columns->is_numeric[cell->column];
        printf("%*s%s%*s", is_numeric ? padding : 0, "", cell->string,
               is_last ? 0 : 2 + (is_numeric ? 0 : padding), "");
        if (is_last)
            putchar('\n');
    }
}

struct text format_duration(struct arena *arena, uint64_t duration_ms)
{
    static const struct {
        uint64_t length_ms;
        char letter;
    } units[] = {{DAY_MS, 'd'}, {HOUR_MS, 'h'}, {MINUTE_MS, 'm'}, {SECOND_MS, 's'}};
    if (duration_ms < SECOND_MS)
        return duration_ms ? text_of(arena_printf(arena, "%lums", duration_ms)) : TEXT("0s");
    duration_ms += SECOND_MS - 1;
    size_t i = 0;
    while (duration_ms < units[i].length_ms)
        i++;
    uint64_t rest =
        i + 1 < COUNT_OF(units) ? duration_ms % units[i].length_ms / units[i + 1].length_ms : 0;
    const char *first =
        arena_printf(arena, "%lu%c", duration_ms / units[i].length_ms, units[i].letter);
    return text_of(rest ? arena_printf(arena, "%s %lu%c", first, rest, units[i + 1].letter)
                        : first);
}
