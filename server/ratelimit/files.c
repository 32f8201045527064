#include "ratelimit/files.h"

#include "base/bounds.h"

#include <errno.h>
#include <fts.h>

bool ratelimit_file_is_skipped(struct text name)
{
    return !name.size || name.data[0] == '.' || name.data[name.size - 1] == '~';
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

int ratelimit_files_visit(const char *folder,
                          void (*visit)(void *context, const char *path, const struct stat *status),
                          void *context)
{
    FTS *walk =
        fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_names);
    if (!walk)
        return errno;
    int error = 0;
    size_t count = 0;
    for (FTSENT *entry; !error && (entry = fts_read(walk));) {
        bool is_root = entry->fts_level == FTS_ROOTLEVEL;
        if (!is_root && ratelimit_file_is_skipped(text_of(entry->fts_name)))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
                 entry->fts_info == FTS_NS)
            error = entry->fts_errno;
        else if (is_root && !S_ISDIR(entry->fts_statp->st_mode))
            error = ENOTDIR;
        else if (entry->fts_info == FTS_F && ++count > MAX_RATELIMIT_FILES)
            error = E2BIG;
        else if (entry->fts_info == FTS_F)
            visit(context, entry->fts_path, entry->fts_statp);
    }
    fts_close(walk);
    return error;
}
