/* The data folder: one server at a time, a known format, and a clear message if it is damaged. */
#pragma once

#include "base/arena.h"
#include "disk/database.h"

/* Odd formats are a single server's, and even ones a replica's. Each also reads those before it. */
#define SINGLE_FORMAT 3
#define REPLICA_FORMAT 4
#define SECRET_BYTES 16
#define RING_FILE "ring"

enum folder_table {
    TABLE_META,
    TABLE_JOURNAL,
    TABLE_ORGS,
    TABLE_HOLDERS,
    TABLE_KEYS,
    TABLE_GRANTS,
    TABLE_OUTBOX,
};

struct folder {
    const char *path;
    int fd; /* holds the lock */
    struct database *database;
    uint64_t format;                    /* as it was opened */
    unsigned char secret[SECRET_BYTES]; /* keys the hash that names counters */
    struct arena arena;
};

static inline bool folder_is_replicas(const struct folder *folder)
{
    return folder->format % 2 == 0;
}

/* Makes the folder if it is missing. On failure it logs why, and has changed nothing that was
 * there. Either way, call folder_close. */
bool folder_open(struct folder *folder, const char *path, bool is_for_replica);
void folder_close(struct folder *folder);

/* Opens the database alone, with or without a server on it. Logs why not. */
bool folder_open_database(struct folder *folder, const char *path, unsigned flags);

/* The path of a file in it, which lasts until it is closed. Not for concurrent use. */
const char *folder_file(struct folder *folder, const char *name);

/* Reads stored data at start-up, under the damage guard. Logs why it failed. */
bool folder_load(struct folder *folder, database_fn *load, void *context);

/* Call before anything is stored that an older version would misread. Logs why it failed. */
bool folder_upgrade(struct folder *folder);
int folder_write_format(struct database_txn *txn, unsigned format);
