#include "daemon/watch.h"

#include "base/hash.h"
#include "ratelimit/files.h"

#include <libgen.h>
#include <sys/inotify.h>
#include <unistd.h>

#define QUIET_POLLS 5
#define WRITES (IN_MODIFY | IN_CLOSE_WRITE)

struct file_watch {
    int descriptor; /* inotify has one for each inode */
    bool has_writer;
    bool is_current;
};

static struct file_watch *files_end(const struct watch *watch)
{
    return (void *)(watch->files.data + watch->files.size);
}

static struct file_watch *find_file(const struct watch *watch, int descriptor)
{
    for (struct file_watch *file = (void *)watch->files.data; file < files_end(watch); file++)
        if (file->descriptor == descriptor)
            return file;
    return NULL;
}

/* NULL if it is gone. */
static struct file_watch *add_file(struct watch *watch, const char *path)
{
    int descriptor = inotify_add_watch(watch->inotify, path, WRITES);
    if (descriptor >= 0 && !find_file(watch, descriptor))
        buffer_add_bytes(&watch->files, &(struct file_watch){descriptor, false, true},
                         sizeof(struct file_watch));
    return find_file(watch, descriptor);
}

typedef void visit_fn(void *context, const char *path, const struct stat *status);

static int visit_files(const struct watch *watch, visit_fn *visit, void *context)
{
    struct stat status;
    if (watch->is_folder)
        return ratelimit_files_visit(watch->path, visit, context);
    if (stat(watch->path, &status) == 0)
        visit(context, watch->path, &status);
    return 0;
}

static void hash_status(void *context, const char *path, const struct stat *status)
{
    uint64_t *hash = context;
    const uint64_t numbers[] = {status->st_ino, status->st_dev, (uint64_t)status->st_size,
                                (uint64_t)status->st_ctim.tv_sec,
                                (uint64_t)status->st_ctim.tv_nsec};
    *hash = hash_text((struct text){(const char *)numbers, sizeof numbers},
                      hash_text(text_of(path), *hash));
}

static uint64_t status_of(const struct watch *watch)
{
    uint64_t hash = 0;
    int error = visit_files(watch, hash_status, &hash);
    return hash + (uint64_t)error;
}

static void keep_file(void *watch, const char *path, const struct stat *status)
{
    (void)status;
    struct file_watch *file = add_file(watch, path);
    if (file)
        file->is_current = true;
}

/* The writer of a file that has been replaced no longer matters. */
static void follow_files(struct watch *watch)
{
    struct file_watch *file = (void *)watch->files.data;
    for (; file < files_end(watch); file++)
        file->is_current = false;
    visit_files(watch, keep_file, watch);
    for (file = (void *)watch->files.data; file < files_end(watch);) {
        if (file->is_current) {
            file++;
            continue;
        }
        inotify_rm_watch(watch->inotify, file->descriptor);
        *file = files_end(watch)[-1];
        watch->files.size -= sizeof *file;
    }
}

void watch_open(struct watch *watch, const char *path, bool is_folder)
{
    *watch = (struct watch){path, is_folder, .inotify = -1};
    if (!path)
        return;
    buffer_grow(&watch->files, sizeof(struct file_watch));
    watch->seen = status_of(watch);
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    follow_files(watch);
    /* The folder tells of a file that is made anew, before a poll has found it. */
    struct arena arena = {0};
    inotify_add_watch(watch->inotify, is_folder ? path : dirname(arena_printf(&arena, "%s", path)),
                      WRITES | IN_MOVED_TO);
    arena_free(&arena);
}

void watch_close(struct watch *watch)
{
    if (watch->inotify >= 0)
        close(watch->inotify);
    buffer_free(&watch->files);
}

static struct file_watch *file_of(struct watch *watch, const struct inotify_event *event)
{
    if (!event->len)
        return find_file(watch, event->wd);
    const char *slash = strrchr(watch->path, '/');
    if (!watch->is_folder)
        return strcmp(event->name, slash ? slash + 1 : watch->path) == 0
                   ? add_file(watch, watch->path)
                   : NULL;
    struct arena arena = {0};
    struct file_watch *file =
        ratelimit_file_is_skipped(text_of(event->name)) || event->mask & IN_ISDIR
            ? NULL
            : add_file(watch, arena_printf(&arena, "%s/%s", watch->path, event->name));
    arena_free(&arena);
    return file;
}

static void read_events(struct watch *watch)
{
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t size; (size = read(watch->inotify, events, sizeof events)) > 0;) {
        const struct inotify_event *event;
        for (const char *at = events; at < events + size; at += sizeof *event + event->len) {
            event = (const void *)at;
            struct file_watch *file = file_of(watch, event);
            if (file)
                file->has_writer = event->mask & IN_MODIFY;
            for (file = (void *)watch->files.data;
                 event->mask & IN_Q_OVERFLOW && file < files_end(watch); file++)
                file->has_writer = false;
        }
    }
}

bool watch_has_writer(const struct watch *watch)
{
    for (const struct file_watch *file = (void *)watch->files.data; file && file < files_end(watch);
         file++)
        if (file->has_writer)
            return true;
    return false;
}

enum watch_state watch_poll(struct watch *watch)
{
    if (!watch->path)
        return WATCH_UNCHANGED;
    uint64_t status = status_of(watch);
    if (status != watch->seen) {
        follow_files(watch);
        watch->seen = status;
        watch->is_changed = true;
        watch->quiet_polls = 0;
    }
    read_events(watch);
    if (!watch->is_changed)
        return WATCH_UNCHANGED;
    if (watch->quiet_polls < QUIET_POLLS) {
        watch->quiet_polls++;
        return WATCH_SETTLING;
    }
    watch->is_changed = watch_has_writer(watch);
    return watch->is_changed ? WATCH_BEING_WRITTEN : WATCH_READY;
}
