/* Turns a damaged LMDB file into a message. LMDB trusts its file and may crash on a damaged one, so
 * a crash under the guard ends the process with the message that an error would log. For start-up,
 * before other threads run. */
#pragma once

#include <stdbool.h>

/* Both strings must last until damage_unguard. */
void damage_guard(const char *file, const char *way_out);
/* Logs the LMDB error, if there is one, and returns whether there is none. */
bool damage_unguard(int error);

void damage_report(const char *file, const char *sign, const char *way_out);
