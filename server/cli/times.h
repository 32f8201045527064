/* Times as people type and read them. */
#pragma once

#include "base/timestamp.h"
#include "command/command.h"

/* How far `--at` looks either way. */
#define AROUND_MS (5 * MINUTE_MS)

/* A length ago, a local time or a full one. It leaves `*time_ms` alone if the flag is not given.
 * False after a usage error. */
bool flag_time(const struct arguments *arguments, const char *flag, uint64_t *time_ms);

struct text local_time(struct arena *arena, uint64_t time_ms, bool with_seconds);

/* For a time in a reply. False if it is empty. */
bool time_has_passed(struct text timestamp);
