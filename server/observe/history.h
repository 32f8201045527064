/* Activity on disk, in an LMDB environment of its own: rows by minute and caller, and refusals by
 * request id. One thread at a time. Errors are LMDB's. */
#pragma once

#include "disk/database.h"
#include "wire/admin.h"

#define HISTORY_FOLDER "activity"

/* Stored in keys. */
enum row_kind {
    ROW_TOTAL,
    ROW_OTHERS,
    ROW_HOLDER_REFUSED,
    ROW_IP_REFUSED,
    ROW_HOLDER_ALLOWED,
    ROW_IP_ALLOWED,
    ROW_REFUSAL,           /* one call, under its request id */
    ROW_IP_HOLDER_REFUSED, /* a holder's, under its address */
    ROW_IP_LIMITED,        /* those of all holders at an address that a limit per ip refused */
    ROW_ORG_CALLS,         /* a holder's, under its org; history_add makes these */
    ROW_ORG_SPENT,
    ROW_NEAR, /* a caller who has used half of a limit or more, under that limit */
    ROW_KINDS,
};

/* Makes the folder if it is missing. NULL after logging why not. */
struct database *history_open(const char *folder, unsigned flags);

struct history_entry {
    enum row_kind kind;
    const ActivityRow *row;
    struct history_key {
        char bytes[25];
    } key; /* set by history_add */
};

/* Adds their counts to the stored ones, then drops the oldest rows past the age or size limit; for
 * size, those of allowed callers first. A `bookmark` that is not empty is stored with them. */
int history_add(struct database *database, const struct history_entry *entries, size_t count,
                uint64_t wall_ms, uint64_t max_bytes, struct text bookmark);
/* Adds the last one to `out`. */
int history_read_bookmark(struct database *database, struct buffer *out);

/* When a key was last used, to the hour; 0 if never. Newer rows tell the rest. */
int history_read_last_use(struct database *database, struct text holder, struct text key_id,
                          uint64_t *time_ms);

/* At a start. If it has run before, this notes the time since as an outage. */
int history_note_start(struct database *database, uint64_t wall_ms);
/* Those that ended at `from_ms` or later. */
int history_read_outages(struct database *database, struct arena *arena, uint64_t from_ms,
                         Ration__V1__Activity *activity);

/* Both are 0 if it is empty. */
struct history_reach {
    uint64_t from_ms;
    uint64_t allowed_from_ms;
};

int history_read_reach(struct database *database, struct history_reach *reach);

struct history_query {
    uint64_t from_ms;
    uint64_t to_ms;
    unsigned kinds;     /* a bit for each */
    struct text name;   /* a holder, address or request id; empty for all */
    bool skips_unsaved; /* spares activity_scan a write */
                        /* The row lasts until it returns. False stops the scan. */
    bool (*visit)(void *context, const ActivityRow *row);
    void *context;
};

/* In time order. */
int history_scan(struct database *database, const struct history_query *query);
