/* The archive's events: by id, by holder and by org. */
#pragma once

#include "archive/archive.h"

typedef Ration__V1__EventQuery EventQuery;
typedef Ration__V1__EventPage EventPage;

/* Adds up to `most` events to the page, oldest first. */
int events_list(struct archive *archive, struct arena *arena, const EventQuery *query, size_t most,
                EventPage *page);
/* How many have an id above this one. It stops at `most`. */
int events_count(struct archive *archive, uint64_t after_id, size_t most, size_t *count);

/* For archive.c. With `stores` unset, it only says whether the event is news. */
int events_index(struct database_txn *txn, const ArchiveEntry *entry, bool stores, bool *is_news);
int events_unindex(struct database_txn *txn, const ArchiveEntry *entry);
/* Deletes the same event from that log and the index, if it is there under a lower id. */
int events_remove_earlier(struct database_txn *txn, enum archive_table log,
                          const ArchiveEntry *entry);
