#include "store/rescue.h"

#include "base/memory.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    char *bytes;
    size_t size;
    size_t page_bytes;
    int fd;
    bool *is_replaced; /* by page */
    struct sigaction usual_action;
} mapping;

static atomic_flag is_busy = ATOMIC_FLAG_INIT;
static atomic_bool has_happened;

static bool replace_page(size_t page)
{
    size_t size = mapping.page_bytes;
    size_t offset = page * size;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return false;
    /* Reading the mapping itself could raise the signal again. */
    if (pread(mapping.fd, copy, size,
              (off_t)(offset < mapping.size ? offset : offset - mapping.size)) < 0)
        memset(copy, 0, size);
    return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapping.bytes + offset) !=
           MAP_FAILED;
}

static void on_bus_error(int signal, siginfo_t *info, void *context)
{
    (void)context;
    int saved_errno = errno;
    size_t page = ((uintptr_t)info->si_addr - (uintptr_t)mapping.bytes) / mapping.page_bytes;
    bool is_rescued = page <= 2 * mapping.size / mapping.page_bytes;
    if (is_rescued) {
        /* Two threads may fault on one page, and the second must not undo the first one's write. */
        while (atomic_flag_test_and_set(&is_busy))
            continue;
        is_rescued = mapping.is_replaced[page] = mapping.is_replaced[page] || replace_page(page);
        atomic_flag_clear(&is_busy);
        has_happened = true;
    }
    if (!is_rescued)
        sigaction(signal, &mapping.usual_action, NULL);
    errno = saved_errno;
}

void rescue_start(char *bytes, size_t size, int fd)
{
    mapping.bytes = bytes;
    mapping.size = size;
    mapping.fd = fd;
    mapping.page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    mapping.is_replaced = must(calloc(2 * size / mapping.page_bytes + 1, sizeof(bool)));
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &mapping.usual_action);
}

void rescue_stop(void)
{
    sigaction(SIGBUS, &mapping.usual_action, NULL);
    free(mapping.is_replaced);
    close(mapping.fd);
}

bool rescue_has_happened(void)
{
    return has_happened;
}
