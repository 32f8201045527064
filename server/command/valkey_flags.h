/* The flags that say where Valkey is. */
#pragma once

#include "command/command.h"
#include "valkey/target.h"

extern const struct flag valkey_flags[];

/* Leaves `host` NULL if there is no --valkey. False after a usage error. Either way, release the
 * target's identity. */
bool valkey_flags_read(const struct arguments *arguments, struct valkey_target *target);
