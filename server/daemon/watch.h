/* Notices that a file has changed, and waits until it is whole.
 *
 * Its status is polled, because that alone sees every way to replace a file: in place, by rename,
 * or by swapping a symlink anywhere in its path. inotify adds what polling cannot know: that a
 * writer has paused with the file still open. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#define WATCH_POLL_MS 50

struct watch {
    const char *path; /* NULL watches nothing */
    int inotify;
    int file_watch;
    struct stat seen;
    unsigned quiet_polls;
    bool is_changed;
    bool has_writer;
};

enum watch_state {
    WATCH_UNCHANGED,
    WATCH_SETTLING,
    WATCH_BEING_WRITTEN,
    WATCH_READY, /* once for each change */
};

/* Open it before the file is first read, so that no change is missed. */
void watch_open(struct watch *watch, const char *path);
void watch_close(struct watch *watch);
enum watch_state watch_poll(struct watch *watch);
