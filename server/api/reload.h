/* Replaces the policy in force, and keeps the record of how that went. */
#pragma once

#include "api/service.h"

/* Puts `source` in force, unless it is wrong or would orphan stored records. It is NULL if the file
 * could not be read, which `report` then says. */
void reload_policy(struct service *service, const struct buffer *source,
                   struct policy_report *report);

/* Notes that the file is still being written. */
void reload_note_unfinished(struct service *service);
