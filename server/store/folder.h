/* The data folder: one server at a time, a known format, and a clear message if it is damaged. */
#pragma once

#include "base/arena.h"
#include "store/database.h"

#define FORMAT_VERSION 1
#define SECRET_BYTES 16

enum folder_table {
    TABLE_META,
    TABLE_JOURNAL,
    TABLE_ORGS,
    TABLE_HOLDERS,
    TABLE_KEYS,
};

struct folder {
    const char *path;
    int fd; /* holds the lock */
    struct database *database;
    unsigned char secret[SECRET_BYTES]; /* keys the hash that names counters */
    struct arena arena;
};

/* Makes the folder if it is missing. On failure it logs why, and has changed nothing that was
 * there. Either way, call folder_close. */
bool folder_open(struct folder *folder, const char *path);
void folder_close(struct folder *folder);

/* Opens the database alone, with or without a server on it. Logs why not. */
bool folder_open_database(struct folder *folder, const char *path, unsigned flags);

/* The path of a file in it, which lasts until it is closed. Not for concurrent use. */
const char *folder_file(struct folder *folder, const char *name);

/* Reads stored data at start-up, under the damage guard. Logs why it failed. */
bool folder_load(struct folder *folder, database_fn *load, void *context);
