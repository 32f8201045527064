/* The thread that keeps the counters: it drains the ring into the journal, compacts the journal,
 * and removes what has expired. */
#pragma once

#include "store/journal.h"
#include "store/ring.h"

struct journal_writer;

struct journal_writer_status {
    int error;          /* of the last commit, for mdb_strerror() */
    bool is_stalled;    /* a commit has been under way for over a second */
    bool is_behind;     /* some charges are in memory only */
    bool has_lost_ring; /* until a restart, a crash would forget what is not yet synced */
    uint64_t lag_bytes; /* in the ring, and not yet on disk */
    uint64_t journal_bytes;
    uint64_t compactions;
};

/* Fills `kept` from the journal and the ring, sets `clock`, and starts the thread. Returns NULL
 * after logging why. All arguments must outlive it. */
struct journal_writer *journal_writer_start(struct folder *folder, struct journaled kept,
                                            struct clock *clock);

/* Writes what is left, after the last append. False if the disk would not take it. */
bool journal_writer_stop(struct journal_writer *writer);

/* Any thread. */
struct ring *journal_writer_ring(const struct journal_writer *writer);
struct journal_writer_status journal_writer_status(const struct journal_writer *writer);
/* Until all that has been stored is on disk. False if the disk fails or stalls first. */
bool journal_writer_await_disk(const struct journal_writer *writer);
