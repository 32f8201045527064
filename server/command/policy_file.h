/* Loads a policy for a command. */
#pragma once

#include "policy/policy.h"

/* Returns NULL after printing its errors: for a person with their lines, else through the log. */
struct policy *policy_files_load(const char *path, const char *ratelimit_folder,
                                 bool is_for_person);

static inline struct policy *policy_file_load(const char *path, bool is_for_person)
{
    return policy_files_load(path, NULL, is_for_person);
}
