/* The tables of methods. Each ends in a zeroed entry. */
#pragma once

#include "rpc/rpc.h"

extern const struct method gateway_methods[];
extern const struct method admin_methods[];

/* The services that health and reflection list, without repeats. */
size_t served_services(struct arena *arena, struct text **names);
