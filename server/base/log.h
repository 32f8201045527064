/* One-line logs on standard error, from any thread. Control characters are escaped, and a message
 * that repeats is held back and counted. */
#pragma once

#include <stdbool.h>

enum log_level {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
};

enum log_style {
    LOG_PLAIN, /* for a command: "ration: message" */
    LOG_TEXT,  /* for a server: time, level, message */
    LOG_JSON,
};

/* Call before other threads start. */
void log_set_style(enum log_style style);

/* Between these two, a thread of its own writes the lines, so a slow reader stalls no caller. */
void log_start_writer(void);
void log_stop_writer(void);

/* `format` must be a literal: repeats are counted by its address. */
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);

/* For the lines of a report, which are bounded and must all show. */
void log_report(enum log_level level, const char *lines);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
