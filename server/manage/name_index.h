/* The names of accounts in order, for listing. It costs nothing until its first use. It has every
 * name that there is, and may have some that are gone. */
#pragma once

#include "directory/directory.h"

/* Comes between an org and its holder. No name has it, and it sorts before all that they do. */
#define MEMBER_SEPARATOR '\x01'

/* Set `kind` and `is_by_org`, and zero the rest. */
struct name_index {
    enum account_kind kind;
    bool is_by_org; /* each name follows that of its org */

    pthread_mutex_t lock;    /* for what follows, up to the blank line */
    struct buffer added;     /* names, each with a NUL */
    size_t most_added_bytes; /* past this, it is cheaper to start over; 0 until the next use */

    /* For the one thread that lists. */
    struct buffer *texts;
    size_t text_count;
    size_t text_bytes;
    const char **names;
    size_t count;
    size_t first_bytes; /* when it last started over, and so had no name that is gone */
    uint64_t policy_hash;
};

void name_index_free(struct name_index *index);

/* Any thread, once the account is in the directory. `old` is the one that it replaced, or NULL. */
void name_index_add(struct name_index *index, const struct account *account,
                    const struct account *old);

/* Brings `names` up to date, and returns the place of the first that sorts after this one. It needs
 * a pinned snapshot. */
size_t name_index_seek(struct name_index *index, const struct directory *directory,
                       const struct policy *policy, const char *after);
