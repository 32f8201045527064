#include "manage/account_store.h"

const char *disk_problem(struct arena *arena, int error)
{
    return error
               ? arena_printf(
                     arena, "the data folder cannot be used just now, and nothing was changed: %s",
                     mdb_strerror(error))
               : NULL;
}

static const char *begin(struct account_store *store, struct arena *arena)
{
    (void)arena;
    pthread_mutex_lock(&store->registry->writing);
    return NULL;
}

static const char *commit(struct account_store *store, struct change *change)
{
    int error = change_commit(change);
    pthread_mutex_unlock(&store->registry->writing);
    return disk_problem(change->arena, error);
}

struct account_store local_account_store(struct registry *registry)
{
    return (struct account_store){registry, begin, commit};
}
