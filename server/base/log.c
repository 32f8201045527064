#include "base/log.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/timestamp.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define REPEAT_WINDOW_SECONDS 10
#define LINES_PER_WINDOW 5
#define MAX_QUEUED_BYTES MIB

struct repeats {
    const char *format;
    time_t window;
    unsigned long seen;
};

static const char *const level_names[] = {"info", "warning", "error"};
static enum log_style style;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct repeats repeats[256];
static struct buffer queued;
static bool has_writer;
static pthread_t writer;

void log_set_style(enum log_style new_style)
{
    style = new_style;
}

static void *write_queued(void *unused)
{
    pthread_mutex_lock(&lock);
    while (has_writer || queued.size) {
        if (!queued.size) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        struct buffer lines = queued;
        queued = (struct buffer){0};
        pthread_mutex_unlock(&lock);
        fwrite(lines.data, 1, lines.size, stderr);
        buffer_free(&lines);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

void log_start_writer(void)
{
    pthread_mutex_lock(&lock);
    has_writer = pthread_create(&writer, NULL, write_queued, NULL) == 0;
    pthread_mutex_unlock(&lock);
}

void log_stop_writer(void)
{
    pthread_mutex_lock(&lock);
    bool had_writer = has_writer;
    has_writer = false;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    if (had_writer)
        pthread_join(writer, NULL);
}

/* Whether to write this message, and how many like it were held back before it. */
static bool admit(const char *format, unsigned long *held_back)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    time_t window = now.tv_sec / REPEAT_WINDOW_SECONDS;

    pthread_mutex_lock(&lock);
    struct repeats *entry = repeats;
    while (entry->format && entry->format != format && entry < &repeats[COUNT_OF(repeats) - 1])
        entry++;
    *held_back = 0;
    if (entry->format != format || entry->window != window) {
        *held_back = entry->seen - MIN(entry->seen, LINES_PER_WINDOW);
        *entry = (struct repeats){format, window, 0};
    }
    bool admitted = ++entry->seen <= LINES_PER_WINDOW;
    pthread_mutex_unlock(&lock);
    return admitted;
}

static void emit(struct arena *arena, enum log_level level, struct text message)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct text time = timestamp_format(arena, (uint64_t)now.tv_sec * SECOND_MS);
    struct buffer line = {.arena = arena};
    if (style == LOG_JSON) {
        buffer_printf(&line, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"", time.data,
                      level_names[level]);
        escape_json(&line, message);
        buffer_add_string(&line, "\"}");
    } else {
        if (style == LOG_TEXT)
            buffer_printf(&line, "%s %s: ", time.data, level_names[level]);
        else
            buffer_add_string(&line, level == LOG_WARNING ? "ration: warning: " : "ration: ");
        escape_controls(&line, message);
    }
    buffer_add_char(&line, '\n');

    pthread_mutex_lock(&lock);
    if (!has_writer)
        fwrite(line.data, 1, line.size, stderr);
    else if (queued.size < MAX_QUEUED_BYTES)
        buffer_add(&queued, buffer_text(&line));
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

void log_line(enum log_level level, const char *format, ...)
{
    unsigned long held_back;
    if (!admit(format, &held_back))
        return;
    struct arena arena = {0};
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vprintf(&arena, format, arguments);
    va_end(arguments);
    if (held_back)
        message = arena_printf(&arena, "%s (and %lu more like it)", message, held_back);
    emit(&arena, level, text_trim(text_of(message)));
    arena_free(&arena);
}

void log_report(enum log_level level, const char *lines)
{
    struct arena arena = {0};
    for (struct text rest = text_of(lines); rest.size;)
        emit(&arena, level, text_take_until(&rest, '\n'));
    arena_free(&arena);
}
