/* Replaces the policy in force, and keeps the record of how that went. */
#pragma once

#include "service/service.h"

/* Whether the stored records fit the policy; if not, `report` says which do not. If so, it logs the
 * file's values that stored ones hide. The stored records may not change meanwhile. */
bool reload_fits(struct service *service, const struct policy *policy,
                 struct policy_report *report);

/* Puts `source` in force, unless it is wrong or does not fit. It is NULL if the file could not be
 * read, which `report` then says. */
void reload_policy(struct service *service, const struct buffer *source,
                   struct policy_report *report);

/* Notes that the file is still being written. */
void reload_note_unfinished(struct service *service);
