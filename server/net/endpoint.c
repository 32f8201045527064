#include "net/endpoint.h"

#include "base/address.h"
#include "base/memory.h"
#include "base/socket.h"

#include <errno.h>
#include <netdb.h>
#include <sys/stat.h>
#include <unistd.h>

/* For its owner and group, since whoever may connect needs no token. */
#define SOCKET_MODE 0660

static const char *parse_path(struct text path, struct endpoint *endpoint)
{
    struct sockaddr_un *address = &endpoint->address.local;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (text_take_prefix(&(struct text){path.data, path.size}, "///"))
        path = text_skip(path, 2);
    if (!path.size || path.size >= sizeof address->sun_path)
        return "the path of a Unix socket has 1 to 107 bytes";
    text_put(address->sun_path, path);
    endpoint->size = sizeof *address;
    return NULL;
}

const char *endpoint_parse(struct arena *arena, const char *text, const char *usual_port,
                           struct endpoint *endpoint)
{
    struct text rest = text_trim(text_of(text));
    struct text host = TEXT("127.0.0.1");
    uint64_t port;
    if (text_take_prefix(&rest, "unix:"))
        return parse_path(rest, endpoint);
    if (text_take_prefix(&rest, "[")) {
        host = text_take_until(&rest, ']');
        text_take_prefix(&rest, ":");
    } else if (rest.size && !text_to_number(rest, &port)) {
        host = text_or(text_take_until(&rest, ':'), TEXT("0.0.0.0"));
    }
    if (!text_to_number(text_or(rest, text_of(usual_port)), &port) || port > UINT16_MAX)
        return "write it as HOST:PORT, such as 127.0.0.1:8470 or [::1]:8470, or as unix:PATH";

    struct addrinfo *found;
    int error = getaddrinfo(arena_copy(arena, host).data, arena_printf(arena, "%lu", port),
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return gai_strerror(error);
    /* For "localhost", clients mostly mean IPv4. */
    const struct addrinfo *chosen = must(found);
    for (const struct addrinfo *each = found; each && chosen->ai_family != AF_INET;
         each = each->ai_next)
        chosen = each->ai_family == AF_INET ? each : chosen;
    endpoint->size = chosen->ai_addrlen;
    memcpy(&endpoint->address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return NULL;
}

const char *endpoint_format(struct arena *arena, const struct endpoint *endpoint)
{
    if (endpoint_path(endpoint))
        return arena_printf(arena, "unix:%s", endpoint_path(endpoint));
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    getnameinfo(&endpoint->address.any, endpoint->size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    return arena_printf(arena, endpoint->address.any.sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
                        host, port);
}

bool endpoint_is_local(const struct endpoint *endpoint)
{
    if (endpoint_path(endpoint))
        return true;
    struct arena arena = {0};
    struct address address;
    bool is_loopback = address_parse(text_of(endpoint_format(&arena, endpoint)), &address) &&
                       address_is_loopback(&address);
    arena_free(&arena);
    return is_loopback;
}

/* That of a server that crashed. One that is in use, and any other kind of file, stays. */
static void remove_stale_socket(const struct endpoint *endpoint)
{
    struct stat status;
    int probe = socket_create(AF_UNIX);
    if (lstat(endpoint_path(endpoint), &status) == 0 && S_ISSOCK(status.st_mode) &&
        connect(probe, &endpoint->address.any, endpoint->size) != 0 && errno == ECONNREFUSED)
        unlink(endpoint_path(endpoint));
    close(probe);
}

int endpoint_listen(struct endpoint *endpoint)
{
    const char *path = endpoint_path(endpoint);
    if (path)
        remove_stale_socket(endpoint);
    int fd = socket_create(endpoint->address.any.sa_family);
    if (fd < 0)
        return -1;
    /* Nobody can connect before it listens. */
    if (bind(fd, &endpoint->address.any, endpoint->size) == 0 &&
        (!path || chmod(path, SOCKET_MODE) == 0) && listen(fd, SOMAXCONN) == 0 &&
        (path || getsockname(fd, &endpoint->address.any, &endpoint->size) == 0))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

void endpoint_close(const struct endpoint *endpoint, int fd)
{
    if (endpoint_path(endpoint))
        unlink(endpoint_path(endpoint));
    close(fd);
}
