/* What is kept for long, and on disk alone: events, and the ledger's rows.
 *
 * Each entry has a rising id in one of a few logs, and is indexed. An origin is one run of a server
 * that adds entries. A copy holds the start of each origin's series in each log, so two copies can
 * tell from their indexes what the other lacks. Any thread that may wait; errors are LMDB's. */
#pragma once

#include "disk/database.h"
#include "manage/registry.h"

#define ARCHIVE_FOLDER "archive"

typedef Ration__V1__ArchiveIndex ArchiveIndex;
typedef Ration__V1__ArchiveSeries ArchiveSeries;
typedef Ration__V1__ArchivePage ArchivePage;

enum archive_table {
    ARCHIVE_ADMIN_EVENTS,
    ARCHIVE_CALLER_EVENTS,
    ARCHIVE_TOTALS,
    ARCHIVE_BALANCES,
    ARCHIVE_LOGS, /* the number of those */
    ARCHIVE_META = ARCHIVE_LOGS,
    ARCHIVE_EVENT_INDEX,
    ARCHIVE_LEDGER,
};

struct archive {
    struct database *database;
    uint64_t origin;
    uint64_t max_event_bytes;
    bool has_webhook;
    _Atomic uint64_t last_event_id;
};

/* Makes the folder unless `flags` has MDB_RDONLY. Logs why it failed. Either way, close it. */
bool archive_open(struct archive *archive, const char *folder, unsigned flags,
                  uint64_t max_event_bytes);
void archive_close(struct archive *archive);

/* Gives ids to those that it does not have yet, and stores them. */
int archive_append(struct archive *archive, struct outbox entries, uint64_t wall_ms);
/* Sets, for each entry, whether it has that. */
int archive_knows(struct archive *archive, struct outbox entries, bool *is_known);
/* Deletes some of what is too old, and all that is over the budget. */
int archive_trim(struct archive *archive, uint64_t wall_ms);

int archive_read_index(struct archive *archive, struct arena *arena, ArchiveIndex **index);
/* It never goes back. */
int archive_note_delivered(struct archive *archive, uint64_t event_id);
/* The first of `own` series that `other` has less of, or NULL. `*after_id` gets how far that is. */
const ArchiveSeries *archive_index_lacks(const ArchiveIndex *other, const ArchiveIndex *own,
                                         uint64_t *after_id);
int archive_read_page(struct archive *archive, struct arena *arena, const ArchiveSeries *series,
                      uint64_t after_id, ArchivePage *page);
/* It ignores one that does not follow on what it has. */
int archive_merge_page(struct archive *archive, const ArchivePage *page);

/* For the indexes' files: a stored message, or NULL if it is damaged. */
void *archive_decode(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     struct text value);
int archive_put(struct database_txn *txn, enum archive_table table, struct text key,
                const void *message);
