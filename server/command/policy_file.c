#include "command/policy_file.h"

#include "base/log.h"
#include "ratelimit/config.h"

#include <stdio.h>

struct policy *policy_files_load(const char *path, const char *ratelimit_folder, bool is_for_person)
{
    struct policy_report report = {.shows_source = is_for_person};
    struct policy *policy =
        ratelimit_config_add(policy_load(path, &report), ratelimit_folder, &report);
    if (is_for_person)
        fputs(buffer_string(&report.lines), stderr);
    else
        log_report(LOG_ERROR, buffer_string(&report.lines));
    buffer_free(&report.lines);
    return policy;
}
