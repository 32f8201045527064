#include "policy/problems.h"

#include "base/bounds.h"
#include "base/escape.h"

#include <stdlib.h>

#define MAX_SHOWN_LINE_BYTES 240

bool problems_are_full(const struct problems *problems)
{
    return problems->count >= MAX_POLICY_ERRORS;
}

void problems_add(struct problems *problems, struct place place, const char *format, ...)
{
    if (problems_are_full(problems))
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vprintf(problems->arena, format, arguments);
    va_end(arguments);
    *ARENA_PUSH(problems->arena, problems->items, problems->count) =
        (struct problem){place, message, false};
}

static int compare_problems(const void *left, const void *right)
{
    const struct problem *a = left;
    const struct problem *b = right;
    if (a->place.line != b->place.line)
        return a->place.line < b->place.line ? -1 : 1;
    if (a->place.column != b->place.column)
        return a->place.column < b->place.column ? -1 : 1;
    return strcmp(a->message, b->message);
}

static void write_line(struct buffer *out, struct text line, struct place place)
{
    if (line.size && line.data[line.size - 1] == '\r')
        line.size--;
    if (!line.size || line.size > MAX_SHOWN_LINE_BYTES || text_has(line, '\r'))
        return;
    buffer_printf(out, "%5u | ", place.line);
    while (line.size) {
        escape_controls(out, text_take_until(&line, '\t'));
        buffer_add_string(out, line.size ? " " : "");
    }
    buffer_printf(out, "\n      | %*s\n", (int)place.column, "^");
}

static bool is_line_hidden(const struct problems *problems, uint32_t line)
{
    for (size_t i = 0; i < problems->count; i++)
        if (problems->items[i].hides_line && problems->items[i].place.line == line)
            return true;
    return false;
}

void problems_write(struct problems *problems, const char *file_name, struct text source,
                    struct buffer *out)
{
    if (text_has(source, '\0')) /* UTF-16 */
        source = (struct text){0};
    text_take_prefix(&source, BYTE_ORDER_MARK);
    qsort(problems->items, problems->count, sizeof *problems->items, compare_problems);

    struct text line = {0};
    uint32_t line_number = 0;
    for (const struct problem *each = problems->items; each < problems->items + problems->count;
         each++) {
        /* What an alias repeats is read, and found wrong, once for each use. */
        if (each > problems->items && compare_problems(each - 1, each) == 0)
            continue;
        buffer_printf(out, "%s:%u:%u: %s: %s\n", file_name, each->place.line, each->place.column,
                      problems->are_warnings ? "warning" : "error", each->message);
        for (; line_number < each->place.line; line_number++)
            line = text_take_until(&source, '\n');
        if (!is_line_hidden(problems, each->place.line))
            write_line(out, line, each->place);
    }
    if (problems_are_full(problems) && !problems->are_warnings)
        buffer_printf(out, "%s: stopped after %d errors\n", file_name, MAX_POLICY_ERRORS);
}
