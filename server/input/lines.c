#include "input/lines.h"

#include "base/bounds.h"
#include "base/escape.h"

#include <stdio.h>
#include <unistd.h>

bool lines_open(struct lines *lines, const char *path, bool shows_progress)
{
    *lines = (struct lines){.progress = {.is_shown = shows_progress && isatty(STDERR_FILENO)}};
    lines->has_failed = !input_open(&lines->input, path);
    return !lines->has_failed;
}

bool lines_close(struct lines *lines)
{
    progress_clear(&lines->progress);
    input_close(&lines->input);
    buffer_free(&lines->unread);
    return !lines->has_failed;
}

static void read_more(struct lines *lines)
{
    buffer_drop_front(&lines->unread, lines->taken);
    lines->taken = lines->next_lf = 0;
    if (lines->unread.size > MAX_LINE_BYTES) {
        lines->unread.size = 0;
        lines->is_too_long = true;
    }
    fflush(stdout); /* whoever feeds a pipe may be waiting for the answers so far */
    enum input_result result = input_read(&lines->input, &lines->unread);
    lines->has_failed = result == INPUT_FAILED;
    lines->is_at_end = result == INPUT_END;
    if (lines->progress.is_shown)
        progress_show(&lines->progress, input_position(&lines->input), lines->input.total_bytes,
                      lines->number);
}

/* Where the next line ends, or else the end of what has been read. */
static size_t find_line_end(struct lines *lines)
{
    const char *bytes = lines->unread.data;
    size_t size = lines->unread.size;
    if (lines->follows_cr && lines->taken < size) {
        lines->taken += bytes[lines->taken] == '\n';
        lines->follows_cr = false;
    }
    if (lines->taken == size)
        return size;
    if (lines->next_lf <= lines->taken) {
        const char *lf = memchr(bytes + lines->taken, '\n', size - lines->taken);
        lines->next_lf = lf ? (size_t)(lf - bytes) : size;
    }
    const char *cr = memchr(bytes + lines->taken, '\r', lines->next_lf - lines->taken);
    return cr ? (size_t)(cr - bytes) : lines->next_lf;
}

bool lines_next_raw(struct lines *lines, struct text *line)
{
    lines->is_too_long = false;
    size_t end;
    while ((end = find_line_end(lines)) == lines->unread.size && !lines->is_at_end &&
           !lines->has_failed)
        read_more(lines);
    if (lines->has_failed || (lines->taken == lines->unread.size && !lines->is_too_long))
        return false;
    *line = (struct text){lines->unread.data + lines->taken, end - lines->taken};
    lines->follows_cr = end < lines->unread.size && lines->unread.data[end] == '\r';
    lines->taken = end + (end < lines->unread.size);
    lines->number++;
    lines->is_too_long |= line->size > MAX_LINE_BYTES;
    text_take_prefix(line, BYTE_ORDER_MARK);
    line->size = lines->is_too_long ? 0 : line->size;
    return true;
}

bool lines_next(struct lines *lines, struct text *line)
{
    while (lines_next_raw(lines, line))
        if ((*line = text_trim(*line)).size || lines->is_too_long)
            return true;
    return false;
}

void lines_complain(const struct lines *lines, uint64_t number, const char *problem)
{
    struct buffer out = {0};
    escape_controls(&out, text_of(problem));
    progress_clear(&lines->progress);
    fprintf(stderr, "%s:%lu: %s\n", lines->input.name, number, buffer_string(&out));
    buffer_free(&out);
}
