#include "input/input.h"

#include "base/bounds.h"
#include "base/log.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>

#define READ_BYTES (128 * KIB)

bool input_open(struct input *input, const char *path)
{
    bool is_standard = !path || strcmp(path, "-") == 0;
    *input = (struct input){
        .name = is_standard ? "standard input" : path,
        .fd = is_standard ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC),
    };
    struct stat status;
    if (input->fd < 0 || fstat(input->fd, &status) != 0) {
        log_error("cannot read %s: %s", input->name, strerror(errno));
        return false;
    }
    if (S_ISREG(status.st_mode)) {
        input->total_bytes = (uint64_t)status.st_size;
        input->file = gzdopen(input->fd, "r");
    }
    return true;
}

void input_close(struct input *input)
{
    if (input->file)
        gzclose(input->file);
    else if (input->fd >= 0)
        close(input->fd);
    buffer_free(&input->unconverted);
}

uint64_t input_position(const struct input *input)
{
    return input->file ? (uint64_t)gzoffset(input->file) : 0;
}

static enum input_result fail(const struct input *input, const char *problem)
{
    log_error("cannot read %s: %s", input->name, problem);
    return INPUT_FAILED;
}

static enum input_result read_bytes(struct input *input, struct buffer *out)
{
    char *room = buffer_room(out, READ_BYTES);
    ssize_t size =
        input->file ? gzread(input->file, room, READ_BYTES) : read(input->fd, room, READ_BYTES);
    int error = size < 0 ? Z_ERRNO : Z_OK;
    if (input->file && size <= 0)
        gzerror(input->file, &error);
    if (error)
        return fail(input, error == Z_ERRNO ? strerror(errno) : "its gzip is damaged or cut short");
    out->size += (size_t)size;
    return size ? INPUT_MORE : INPUT_END;
}

/* PowerShell and Excel's "Unicode Text" write it. */
static enum input_result convert_utf16(struct input *input, struct buffer *out, bool is_at_end)
{
    uint16_t *units = (uint16_t *)(void *)input->unconverted.data;
    size_t count = input->unconverted.size / 2;
    const size_t high_byte = !input->is_big_endian;
    if (count && (input->unconverted.data[2 * count - 2 + high_byte] & 0xFC) == 0xD8)
        count--; /* half of a surrogate pair */
    for (size_t i = 0; i < count; i++)
        units[i] = input->is_big_endian ? be16toh(units[i]) : le16toh(units[i]);
    size_t size = 3 * count;
    if (count && !u16_to_u8(units, count, (uint8_t *)buffer_room(out, size), &size))
        return fail(input, "it starts as UTF-16, but is not");
    out->size += size;
    buffer_drop_front(&input->unconverted, 2 * count);
    if (!is_at_end)
        return INPUT_MORE;
    return input->unconverted.size ? fail(input, "its UTF-16 is cut short") : INPUT_END;
}

enum input_result input_read(struct input *input, struct buffer *out)
{
    size_t size_before = out->size;
    enum input_result result = read_bytes(input, input->is_utf16 ? &input->unconverted : out);
    if (result == INPUT_MORE && !input->has_begun) {
        struct text start = text_skip(buffer_text(out), size_before);
        input->has_begun = true;
        if (text_take_prefix(&start, "\x1F\x8B"))
            return fail(input, "it is compressed; name the file, or pipe it through zcat");
        if (text_take_prefix(&start, "PK\x03\x04") || text_take_prefix(&start, "\xD0\xCF\x11\xE0"))
            return fail(input, "it is a workbook or a ZIP archive; save or unpack it as text");
        input->is_big_endian = text_take_prefix(&start, "\xFE\xFF");
        input->is_utf16 = input->is_big_endian || text_take_prefix(&start, "\xFF\xFE");
        if (input->is_utf16) {
            buffer_add(&input->unconverted, start);
            out->size = size_before;
        }
    }
    return input->is_utf16 && result != INPUT_FAILED
               ? convert_utf16(input, out, result == INPUT_END)
               : result;
}
