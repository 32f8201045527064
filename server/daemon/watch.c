#include "daemon/watch.h"

#include "base/arena.h"

#include <libgen.h>
#include <sys/inotify.h>
#include <unistd.h>

#define QUIET_POLLS 5
#define WRITES (IN_MODIFY | IN_CLOSE_WRITE)

static struct stat status_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

void watch_open(struct watch *watch, const char *path)
{
    *watch = (struct watch){.path = path, .inotify = -1};
    if (!path)
        return;
    watch->seen = status_of(path);
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    watch->file_watch = inotify_add_watch(watch->inotify, path, WRITES);
    /* The folder tells of a file that is made anew, before a poll has found it. */
    struct arena arena = {0};
    inotify_add_watch(watch->inotify, dirname(arena_printf(&arena, "%s", path)),
                      WRITES | IN_MOVED_TO | IN_DELETE);
    arena_free(&arena);
}

void watch_close(struct watch *watch)
{
    if (watch->inotify >= 0)
        close(watch->inotify);
}

static void read_events(struct watch *watch)
{
    const char *slash = strrchr(watch->path, '/');
    const char *name = slash ? slash + 1 : watch->path;
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t size; (size = read(watch->inotify, events, sizeof events)) > 0;) {
        const struct inotify_event *event;
        for (const char *at = events; at < events + size; at += sizeof *event + event->len) {
            event = (const void *)at;
            bool is_ours =
                event->len ? strcmp(event->name, name) == 0 : event->wd == watch->file_watch;
            if (is_ours || event->mask & IN_Q_OVERFLOW)
                watch->has_writer = event->mask & IN_MODIFY;
        }
    }
}

enum watch_state watch_poll(struct watch *watch)
{
    if (!watch->path)
        return WATCH_UNCHANGED;
    struct stat now = status_of(watch->path);
    const struct stat *seen = &watch->seen;
    bool is_other_file = now.st_ino != seen->st_ino || now.st_dev != seen->st_dev;
    if (is_other_file) {
        inotify_rm_watch(watch->inotify, watch->file_watch);
        watch->file_watch = inotify_add_watch(watch->inotify, watch->path, WRITES);
        watch->has_writer = false;
    }
    read_events(watch);
    if (is_other_file || now.st_size != seen->st_size ||
        now.st_ctim.tv_sec != seen->st_ctim.tv_sec ||
        now.st_ctim.tv_nsec != seen->st_ctim.tv_nsec) {
        watch->seen = now;
        watch->is_changed = true;
        watch->quiet_polls = 0;
    }
    if (!watch->is_changed)
        return WATCH_UNCHANGED;
    if (watch->quiet_polls < QUIET_POLLS) {
        watch->quiet_polls++;
        return WATCH_SETTLING;
    }
    watch->is_changed = watch->has_writer;
    return watch->has_writer ? WATCH_BEING_WRITTEN : WATCH_READY;
}
