/* Preloaded into the server, this stands between LMDB and its data files.
 *
 * While the file $FAULT_FILE starts with "full", "readonly" or "stall", writes fail or wait so.
 * With $FAULT_ONLY, that holds only for the files whose paths contain it.
 * Each write and sync of the main data file is added to $FAULT_LOG, from which a test can build
 * what a power cut would leave. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum file {
    OTHER_FILE,
    ACTIVITY_FILE,
    MAIN_FILE
};

static enum file file_of(int fd)
{
    char link[32];
    char path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/data.mdb"))
        return OTHER_FILE;
    const char *only = getenv("FAULT_ONLY");
    if (only && !strstr(path, only))
        return OTHER_FILE;
    return strstr(path, "/activity/") ? ACTIVITY_FILE : MAIN_FILE;
}

static char fault(void)
{
    char first = 0;
    const char *path = getenv("FAULT_FILE");
    int fd = path ? open(path, O_RDONLY) : -1;
    if (fd >= 0 && read(fd, &first, 1) != 1)
        first = 0;
    if (fd >= 0)
        close(fd);
    return first;
}

static bool fails(enum file file)
{
    while (file != OTHER_FILE && fault() == 's')
        usleep(10000);
    int kind = file == OTHER_FILE ? 0 : fault();
    errno = kind == 'f' ? ENOSPC : EROFS;
    return kind == 'f' || kind == 'r';
}

/* A kind ('w' for a write, 'd' once a write that syncs itself has ended, 's' for a sync), the time,
 * the offset, the size, and the bytes. */
static void note(enum file file, char kind, off_t offset, const void *bytes, size_t size)
{
    const char *path = getenv("FAULT_LOG");
    int log = file == MAIN_FILE && path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (log < 0)
        return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t head[] = {kind, now.tv_sec * 1000000000 + now.tv_nsec, offset, (int64_t)size};
    syscall(SYS_writev, log, (struct iovec[]){{head, sizeof head}, {(void *)bytes, size}}, 2);
    close(log);
}

EXPORTED ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    enum file file = file_of(fd);
    if (fails(file))
        return -1;
    note(file, 'w', offset, buf, n);
    ssize_t written = syscall(SYS_pwrite64, fd, buf, n, offset);
    if (fcntl(fd, F_GETFL) & O_DSYNC)
        note(file, 'd', offset, buf, n);
    return written;
}

EXPORTED ssize_t pwrite64(int fd, const void *buf, size_t n, off_t offset)
{
    return pwrite(fd, buf, n, offset);
}

EXPORTED ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    enum file file = file_of(fd);
    if (fails(file))
        return -1;
    off_t offset = file == MAIN_FILE ? lseek(fd, 0, SEEK_CUR) : 0;
    for (int i = 0; i < count; offset += (off_t)iovec[i++].iov_len)
        note(file, 'w', offset, iovec[i].iov_base, iovec[i].iov_len);
    return syscall(SYS_writev, fd, iovec, count);
}

EXPORTED int fdatasync(int fildes)
{
    enum file file = file_of(fildes);
    if (fails(file))
        return -1;
    int result = (int)syscall(SYS_fdatasync, fildes);
    note(file, 's', 0, NULL, 0);
    return result;
}

EXPORTED ssize_t sendfile(int out_fd, int in_fd, off_t *offset, size_t count)
{
    return fails(file_of(out_fd)) ? -1 : syscall(SYS_sendfile, out_fd, in_fd, offset, count);
}
