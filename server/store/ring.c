/* A frame starts with an 8-byte seal, written last: its size and a checksum. Free room is zero, so
 * a seal of zero is a frame that is still being written. The file is mapped twice in a row, so no
 * frame has to be split at its end. */
#include "store/ring.h"

#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"
#include "store/rescue.h"

#include <errno.h>
#include <fcntl.h>

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEAL_BYTES 8
#define PLACE_BYTES 4
#define TIME_BYTES 6
#define STAMP_BYTES (PLACE_BYTES + TIME_BYTES)
#define SIZE_BITS 24
#define SIZE_MASK ((1U << SIZE_BITS) - 1)

#define WAIT_FOR_FRAME_US 100
#define MAX_WAITS_FOR_FRAME 20000

/* It follows the frames in the file. */
struct footer {
    uint64_t run;
    uint64_t released;
};

struct ring {
    char *bytes;
    size_t size; /* a power of two */
    struct footer *footer;
    uint64_t run;
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t head;
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t released;
    _Atomic uint64_t drop_count;
    _Atomic uint64_t omission_count;
    uint64_t drained;
};

static size_t mapped_bytes(size_t size)
{
    return 2 * size + sizeof(struct footer);
}

static char *map_twice(int fd, size_t size)
{
    int access = PROT_READ | PROT_WRITE;
    char *bytes = mmap(NULL, mapped_bytes(size), access, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    if (mmap(bytes + size, size + sizeof(struct footer), access, MAP_SHARED | MAP_FIXED, fd, 0) !=
        MAP_FAILED)
        return bytes;
    munmap(bytes, mapped_bytes(size));
    return NULL;
}

struct ring *ring_open(const char *path, size_t size)
{
    assert((size & (size - 1)) == 0);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return NULL;
    /* Allocated now, a write to the mapping cannot meet a full disk later. */
    int error = posix_fallocate(fd, 0, (off_t)(size + sizeof(struct footer)));
    char *bytes = error ? NULL : map_twice(fd, size);
    error = error ? error : errno;
    if (!bytes) {
        close(fd);
        errno = error;
        return NULL;
    }
    rescue_start(bytes, size, fd);
    struct ring *ring = must(aligned_alloc(_Alignof(struct ring), sizeof *ring));
    *ring = (struct ring){.bytes = bytes, .size = size, .footer = (void *)(bytes + 2 * size)};
    return ring;
}

void ring_close(struct ring *ring)
{
    if (!ring)
        return;
    rescue_stop();
    munmap(ring->bytes, mapped_bytes(ring->size));
    free(ring);
}

static char *frame_at(const struct ring *ring, uint64_t position)
{
    return ring->bytes + (position & (ring->size - 1));
}

static _Atomic uint64_t *seal_at(const struct ring *ring, uint64_t position)
{
    return (void *)frame_at(ring, position);
}

static size_t frame_bytes(size_t record_bytes)
{
    return (SEAL_BYTES + STAMP_BYTES + record_bytes + 7) & ~(size_t)7;
}

static struct text records_at(const struct ring *ring, uint64_t position, uint64_t seal)
{
    return (struct text){frame_at(ring, position) + SEAL_BYTES + STAMP_BYTES, seal & SIZE_MASK};
}

static uint64_t make_seal(const struct ring *ring, uint64_t position, size_t record_bytes)
{
    struct text body = {frame_at(ring, position) + SEAL_BYTES, STAMP_BYTES + record_bytes};
    return hash_text(body, ring->run ^ position) << SIZE_BITS | record_bytes;
}

static bool is_whole_frame(const struct ring *ring, uint64_t position, uint64_t end)
{
    uint64_t seal = *seal_at(ring, position);
    size_t size = seal & SIZE_MASK;
    /* The place rules out most junk before the checksum has to. */
    return size > 0 && frame_bytes(size) <= end - position &&
           load_integer(frame_at(ring, position) + SEAL_BYTES, PLACE_BYTES) == (uint32_t)position &&
           seal == make_seal(ring, position, size);
}

static bool is_zero(const char *bytes, size_t size)
{
    static const char zeros[512];
    return size >= sizeof zeros && memcmp(bytes, zeros, sizeof zeros) == 0;
}

uint64_t ring_recover(struct ring *ring, uint64_t run, uint64_t position, struct buffer *out)
{
    /* If the ring has let go of more than the database holds, the database is an older copy. */
    bool is_usable = ring->footer->run != run || ring->footer->released <= position;
    uint64_t end = position + ring->size;
    uint64_t latest_ms = 0;
    ring->run = run;
    ring->released = ring->drained = position;

    /* A thread may have died in a frame while others finished later ones, so look past holes. */
    for (uint64_t at = position; at < end;) {
        if (is_zero(frame_at(ring, at), end - at)) {
            at += 512;
        } else if (is_usable && is_whole_frame(ring, at, end)) {
            struct text records = records_at(ring, at, *seal_at(ring, at));
            buffer_add(out, records);
            latest_ms = MAX(latest_ms, load_integer(records.data - TIME_BYTES, TIME_BYTES));
            at += frame_bytes(records.size);
            ring->drained = at;
        } else {
            *seal_at(ring, at) = 0;
            at += SEAL_BYTES;
        }
    }
    ring->head = ring->drained;
    if (ring->footer->run != run || ring->footer->released != position)
        *ring->footer = (struct footer){run, position};
    return latest_ms;
}

void ring_append(struct ring *ring, struct text records, uint64_t steady_ms)
{
    size_t size = frame_bytes(records.size);
    uint64_t position = atomic_load_explicit(&ring->head, memory_order_relaxed);
    do {
        uint64_t end = atomic_load_explicit(&ring->released, memory_order_acquire) + ring->size;
        if (position + size > end || records.size > SIZE_MASK) {
            ring->drop_count++;
            return;
        }
    } while (!atomic_compare_exchange_weak(&ring->head, &position, position + size));

    char *out = put_integer(frame_at(ring, position) + SEAL_BYTES, position, PLACE_BYTES);
    __builtin_prefetch(out + 256, 1);
    text_put(put_integer(out, steady_ms, TIME_BYTES), records);
    atomic_store_explicit(seal_at(ring, position), make_seal(ring, position, records.size),
                          memory_order_release);
}

uint64_t ring_drop_count(const struct ring *ring)
{
    return ring->drop_count;
}

void ring_note_omission(struct ring *ring)
{
    ring->omission_count++;
}

uint64_t ring_omission_count(const struct ring *ring)
{
    return ring->omission_count;
}

uint64_t ring_head(const struct ring *ring)
{
    return ring->head;
}

uint64_t ring_released(const struct ring *ring)
{
    return ring->released;
}

uint64_t ring_unreleased_bytes(const struct ring *ring)
{
    uint64_t released = ring->released;
    return ring->head - released;
}

void ring_drain(struct ring *ring, uint64_t head, struct buffer *out)
{
    for (unsigned waits = 0; ring->drained < head;) {
        uint64_t seal = atomic_load_explicit(seal_at(ring, ring->drained), memory_order_acquire);
        if (!seal) {
            /* A frame may have gone with a page that could not be read back. */
            if (rescue_has_happened() && ++waits > MAX_WAITS_FOR_FRAME) {
                ring->drained = head;
                ring->drop_count++;
            }
            usleep(WAIT_FOR_FRAME_US);
            continue;
        }
        struct text records = records_at(ring, ring->drained, seal);
        buffer_add(out, records);
        ring->drained += frame_bytes(records.size);
    }
}

uint64_t ring_drained_position(const struct ring *ring)
{
    return ring->drained;
}

void ring_release(struct ring *ring)
{
    uint64_t size = ring->drained - ring->released;
    if (!size)
        return;
    assert(size <= ring->size);
    ring->footer->released = ring->drained;
    char *start = frame_at(ring, ring->released);
    size_t before_end = MIN(size, (size_t)(ring->bytes + ring->size - start));
    memset(start, 0, before_end);
    memset(ring->bytes, 0, size - before_end);
    atomic_store_explicit(&ring->released, ring->drained, memory_order_release);
}
