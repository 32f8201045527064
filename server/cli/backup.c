/* LMDB lets a second process read beside the server, so a backup needs no part of it. */
#include "command/command.h"

#include "archive/archive.h"
#include "base/bounds.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "observe/history.h"
#include "store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* By then, a running server has synced every charge that it answered before. */
#define SYNC_WAIT_MS 100

static const struct flag flags[] = {{"data", "DIR", "the server's data folder (required)", true},
                                    {0}};

static bool succeeds(int error, const char *path)
{
    if (error)
        log_error("cannot write %s: %s", path, mdb_strerror(error));
    return !error;
}

/* While a copy is read, the server cannot reuse the pages that it frees. So the copy is first made
 * beside the original, at that disk's speed, unless that would leave the server short of room.
 * Returns -1 then. */
static int open_scratch_file(struct arena *arena, const char *folder)
{
    struct stat file;
    struct statvfs disk;
    bool has_room = stat(arena_printf(arena, "%s/" DATABASE_FILE, folder), &file) == 0 &&
                    statvfs(folder, &disk) == 0 &&
                    disk.f_bavail * disk.f_frsize > 2 * (uint64_t)file.st_size + 256 * MIB;
    return has_room ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC | O_DSYNC, 0600) : -1;
}

static int copy_file(int from, int to)
{
    ssize_t sent;
    for (off_t offset = 0; (sent = sendfile(to, from, &offset, MIB)) > 0;)
        continue;
    return sent ? errno : 0;
}

static bool copy(struct arena *arena, struct database *database, const char *from, const char *to)
{
    const char *path = arena_printf(arena, "%s/" DATABASE_FILE, to);
    int error = file_make_folders(to);
    /* Synced as it goes, since one large sync at the end would hold up the server's own. */
    int fd = error ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC | O_DSYNC, 0600);
    if (fd < 0)
        return succeeds(error ? error : errno, path);
    int scratch = open_scratch_file(arena, from);
    error = database_copy(database, scratch < 0 ? fd : scratch);
    if (scratch >= 0) {
        error = error ? error : copy_file(scratch, fd);
        close(scratch);
    }
    if (!error && fsync(fd) != 0)
        error = errno;
    close(fd);
    return succeeds(error, path);
}

/* So that whichever ring lies beside the copy one day, it is not replayed onto it. */
static bool detach_ring(const char *path)
{
    struct folder folder;
    struct journal_marks marks;
    bool is_read =
        folder_open_database(&folder, path, MDB_NOLOCK) && journal_read_marks(&folder, &marks);
    marks.ring_run = marks.ring_position = 0;
    bool is_detached =
        is_read && succeeds(journal_commit(folder.database, &marks, TEXT(""), &(bool){0}), path);
    folder_close(&folder);
    return is_detached;
}

static bool copy_folder(struct arena *arena, const char *from, const char *to)
{
    struct folder source;
    bool is_copied = folder_open_database(&source, from, MDB_RDONLY) &&
                     copy(arena, source.database, from, to) && detach_ring(to);
    const char *history_path = folder_file(&source, HISTORY_FOLDER);
    if (is_copied && access(history_path, F_OK) == 0) {
        struct database *history = history_open(history_path, MDB_RDONLY);
        is_copied = history && copy(arena, history, history_path,
                                    arena_printf(arena, "%s/" HISTORY_FOLDER, to));
        database_close(history);
    }
    /* After the counters, since a total leaves those only once it is here. */
    const char *archive_path = folder_file(&source, ARCHIVE_FOLDER);
    if (is_copied && access(archive_path, F_OK) == 0) {
        struct archive archive;
        is_copied = archive_open(&archive, archive_path, MDB_RDONLY, 0) &&
                    copy(arena, archive.database, archive_path,
                         arena_printf(arena, "%s/" ARCHIVE_FOLDER, to));
        archive_close(&archive);
    }
    folder_close(&source);
    return is_copied;
}

static void remove_draft(struct arena *arena, const char *draft)
{
    static const char *const names[] = {HISTORY_FOLDER "/" DATABASE_FILE,
                                        HISTORY_FOLDER,
                                        ARCHIVE_FOLDER "/" DATABASE_FILE,
                                        ARCHIVE_FOLDER,
                                        DATABASE_FILE,
                                        ""};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        remove(arena_printf(arena, "%s/%s", draft, names[i]));
}

/* LMDB marks a reader by locking the byte at its process id, which a server in another container
 * may have too. */
static bool is_id_taken(struct arena *arena, const char *folder)
{
    int fd = open(arena_printf(arena, "%s/" LOCK_FILE, folder), O_RDONLY | O_CLOEXEC);
    struct flock byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = getpid(), .l_len = 1};
    bool is_taken = fd >= 0 && fcntl(fd, F_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
    if (fd >= 0)
        close(fd);
    return is_taken;
}

/* A server that starts meanwhile is most likely process 1. */
static void take_free_id(struct arena *arena, const char *data)
{
    while (getpid() == 1 || is_id_taken(arena, data) ||
           is_id_taken(arena, arena_printf(arena, "%s/" HISTORY_FOLDER, data)) ||
           is_id_taken(arena, arena_printf(arena, "%s/" ARCHIVE_FOLDER, data))) {
        int status;
        pid_t child = fork();
        if (child < 0)
            return;
        if (child)
            _exit(wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILED);
    }
}

/* On a read-only mount LMDB does without its lock, and a server would then reuse the pages that are
 * being copied. So there, none may run. The folder's lock lasts until the process ends. */
static bool can_read_safely(struct arena *arena, const char *data)
{
    if (access(arena_printf(arena, "%s/" LOCK_FILE, data), W_OK) == 0 || errno != EROFS)
        return true;
    if (flock(open(data, O_RDONLY | O_DIRECTORY | O_CLOEXEC), LOCK_SH | LOCK_NB) == 0)
        return true;
    log_error("%s is mounted read-only while a server writes to it, so a copy could be torn. Mount "
              "it read-write, or stop the server",
              data);
    return false;
}

static enum exit_code backup(const struct arguments *arguments)
{
    struct arena *arena = arguments->arena;
    const char *data = flag_value(arguments, "data", NULL);
    if (!data)
        return usage_error(arguments, "it needs --data DIR");
    take_free_id(arena, data);
    if (!can_read_safely(arena, data))
        return EXIT_FAILED;
    struct text target = text_of(arguments->operands[0]);
    while (target.size > 1 && target.data[target.size - 1] == '/')
        target.size--;
    const char *path = arena_copy(arena, target).data;
    if (access(path, F_OK) == 0) {
        log_error("%s exists already; a backup goes into a new folder", path);
        return EXIT_FAILED;
    }
    /* Under another name first, so that half a backup never passes for a whole one. */
    const char *draft = arena_printf(arena, "%s.unfinished", path);
    remove_draft(arena, draft);
    thread_step_back();
    usleep(SYNC_WAIT_MS * 1000);
    if (!copy_folder(arena, data, draft) || !succeeds(file_rename_durably(draft, path), path)) {
        remove_draft(arena, draft);
        return EXIT_FAILED;
    }
    printf("Backed up %s to %s.\n", data, path);
    return EXIT_OK;
}

const struct command backup_command = {
    .name = "backup",
    .operands = "NEW_FOLDER",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Copy a data folder, also while a server runs on it",
    .details = "It copies all but the tokens. Run it on the server's\n"
               "machine, as the server's user. To restore, stop the server and copy the backup's\n"
               "contents into its data folder.",
    .flags = {flags},
    .run = backup,
};
