/* The admin API's replies as tables for people, and as exit codes. */
#pragma once

#include "cli/remote.h"

extern const struct presenter status_report;
extern const struct presenter decision_report;
extern const struct presenter settled_report;
extern const struct presenter left_open_report;
extern const struct presenter explanation_report;
extern const struct presenter usage_report;
extern const struct presenter reset_report;
extern const struct presenter activity_report;
extern const struct presenter refusal_report;
extern const struct presenter top_report;
extern const struct presenter diff_report;
