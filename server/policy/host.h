/* Host names, as they are compared: in lower case, without a port or a final dot. */
#pragma once

#include "base/map.h"

#define MAX_HOST_NAME_BYTES 253

/* Writes it to `bytes`. Empty if it is no host name or address. */
struct text host_normalise(struct text host, char bytes[MAX_HOST_NAME_BYTES]);
/* The entry of `hosts` that it is; else empty. */
struct text hosts_find(const struct map *hosts, struct text host);
