/* One file of the configuration. */
#pragma once

#include "ratelimit/config.h"

/* Adds its domain to `config`, in the policy's arena. False after adding every error to `report`.
 */
bool domain_read(struct policy *policy, struct ratelimit_config *config, const char *path,
                 struct text source, size_t *node_count, struct policy_report *report);
