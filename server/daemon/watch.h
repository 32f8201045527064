/* Notices that a file, or any file of a configuration folder, has changed, and waits until it is
 * whole.
 *
 * Its status is polled, because that alone sees every way to replace a file: in place, by rename,
 * or by swapping a symlink anywhere in its path. inotify adds what polling cannot know: that a
 * writer has paused with the file still open. */
#pragma once

#include "base/buffer.h"

#define WATCH_POLL_MS 50

struct watch {
    const char *path; /* NULL watches nothing */
    bool is_folder;
    int inotify;
    uint64_t seen;       /* a hash of the files' status */
    struct buffer files; /* of struct file_watch */
    unsigned quiet_polls;
    bool is_changed;
};

enum watch_state {
    WATCH_UNCHANGED,
    WATCH_SETTLING,
    WATCH_BEING_WRITTEN,
    WATCH_READY, /* once for each change */
};

/* Open it before the file is first read, so that no change is missed. */
void watch_open(struct watch *watch, const char *path, bool is_folder);
void watch_close(struct watch *watch);
enum watch_state watch_poll(struct watch *watch);
bool watch_has_writer(const struct watch *watch);
