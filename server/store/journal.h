/* The counters on disk: records in numbered LMDB pages, appended at one end and deleted at the
 * other. One thread at a time. */
#pragma once

#include "disk/folder.h"
#include "store/clock.h"
#include "store/record.h"

/* Stored with every commit. */
struct journal_marks {
    uint64_t first_page; /* where replay starts; earlier pages wait to be deleted */
    uint64_t next_page;
    uint64_t ring_run; /* which ring continues this journal; 0 for none */
    uint64_t ring_position;
    struct instant time;
};

#define JOURNAL_PAGE_BYTES 4096

/* Each logs why it failed. */
bool journal_read_marks(struct folder *folder, struct journal_marks *marks);
bool journal_replay(struct folder *folder, const struct journal_marks *marks, struct journaled into,
                    uint64_t steady_ms);

/* A database_fn that drops every record, those in the ring too. No writer may be running. */
int journal_forget(struct database_txn *txn, void *unused);

/* Appends `records`, stores `marks` with its `next_page` advanced, and deletes some of the pages
 * before `first_page`; `*has_garbage` says whether any are left. Returns LMDB's error. */
int journal_commit(struct database *database, struct journal_marks *marks, struct text records,
                   bool *has_garbage);
