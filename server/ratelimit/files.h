/* The files of a configuration folder. */
#pragma once

#include "base/arena.h"

#include <sys/stat.h>

/* In the order of their names, through subfolders and symlinks. It skips editors' backups, and
 * names that start with a dot, among which a ConfigMap keeps a second copy of each file. Returns 0
 * or an errno value: E2BIG past MAX_RATELIMIT_FILES. */
int ratelimit_files_visit(const char *folder,
                          void (*visit)(void *context, const char *path, const struct stat *status),
                          void *context);

bool ratelimit_file_is_skipped(struct text name);
