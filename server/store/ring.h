/* A queue of records in a shared file mapping. What is appended outlives the process at no system
 * call, which is what makes an answered charge survive `kill -9`.
 *
 * Any thread appends. One thread drains, and releases what it has made durable. Positions count
 * bytes and only grow. */
#pragma once

#include "base/buffer.h"

#define RING_BYTES (32UL << 20)

struct ring;

/* Opens or makes the file; one at a time in a process. Returns NULL and sets errno on failure. */
struct ring *ring_open(const char *path, size_t size);
void ring_close(struct ring *ring);

/* Call once, first. Adds to `out` the records that `run` appended from `position` on, as if they
 * were drained, and returns the time of the latest, or 0. */
uint64_t ring_recover(struct ring *ring, uint64_t run, uint64_t position, struct buffer *out);

/* Never waits: with no room, it drops the records and counts that. */
void ring_append(struct ring *ring, struct text records, uint64_t steady_ms);
uint64_t ring_drop_count(const struct ring *ring);
/* For a change that is too large to append. Whoever drains has to copy it from its source. */
void ring_note_omission(struct ring *ring);
uint64_t ring_omission_count(const struct ring *ring);

uint64_t ring_head(const struct ring *ring);
uint64_t ring_released(const struct ring *ring);
uint64_t ring_unreleased_bytes(const struct ring *ring);

/* Adds to `out` all records before `head`, waiting for those that are still being written. */
void ring_drain(struct ring *ring, uint64_t head, struct buffer *out);
uint64_t ring_drained_position(const struct ring *ring);
/* Frees the room of all that was drained. */
void ring_release(struct ring *ring);
