/* Looks a name up on a thread of its own, since getaddrinfo() knows no deadline. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

struct lookup;

/* NULL if no thread or memory can be had. */
struct lookup *ration_lookup_start(const char *host, const char *port);
/* Readable once it is done. */
int ration_lookup_fd(const struct lookup *lookup);
/* Once it is done, hands over its addresses: NULL if there are none. */
bool ration_lookup_take(struct lookup *lookup, struct addrinfo **addresses);
/* It need not be done. */
void ration_lookup_abandon(struct lookup *lookup);
