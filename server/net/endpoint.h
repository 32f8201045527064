/* An address to listen on. */
#pragma once

#include "base/arena.h"

#include <netinet/in.h>
#include <sys/un.h>

#define USUAL_HTTP_PORT "8470"
#define USUAL_GRPC_PORT "8471"
#define USUAL_ADMIN_PORT "8472"

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    } address;
    socklen_t size;
};

/* HOST:PORT, [IPV6]:PORT, :PORT for all IPv4 interfaces, PORT on loopback, HOST with the usual
 * port, or unix:PATH. Returns what is wrong, or NULL. */
const char *endpoint_parse(struct arena *arena, const char *text, const char *usual_port,
                           struct endpoint *endpoint);

/* NULL unless it is a Unix socket. */
static inline const char *endpoint_path(const struct endpoint *endpoint)
{
    return endpoint->address.any.sa_family == AF_UNIX ? endpoint->address.local.sun_path : NULL;
}

/* Whether only this machine can reach it. */
bool endpoint_is_local(const struct endpoint *endpoint);
const char *endpoint_format(struct arena *arena, const struct endpoint *endpoint);

/* Returns the socket, or -1 with errno set. A port of 0 becomes the one that was chosen. */
int endpoint_listen(struct endpoint *endpoint);
void endpoint_close(const struct endpoint *endpoint, int fd);
