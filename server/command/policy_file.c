#include "command/policy_file.h"

#include "base/log.h"

#include <stdio.h>

struct policy *policy_file_load(const char *path, bool is_for_person)
{
    struct policy_report report = {.shows_source = is_for_person};
    struct policy *policy = policy_load(path, &report);
    if (is_for_person)
        fputs(buffer_string(&report.lines), stderr);
    else
        log_report(LOG_ERROR, buffer_string(&report.lines));
    buffer_free(&report.lines);
    return policy;
}
