#include "transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#define PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

static void close_socket(struct transport *transport)
{
    if (transport->fd >= 0)
        close(transport->fd);
    transport->fd = -1;
}

/* `error` is why the last address failed. */
static void try_next_address(struct transport *transport, int error)
{
    for (close_socket(transport); transport->next_address; close_socket(transport)) {
        const struct addrinfo *address = transport->next_address;
        transport->next_address = address->ai_next;
        transport->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (transport->fd >= 0 &&
            (address->ai_family == AF_UNIX ||
             setsockopt(transport->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0) &&
            (connect(transport->fd, address->ai_addr, address->ai_addrlen) == 0 ||
             errno == EINPROGRESS))
            return;
        error = errno;
    }
    transport->problem = error ? strerrordesc_np(error) : "the name was not found";
}

void ration_transport_open(struct transport *transport, const struct target *target)
{
    *transport = (struct transport){.target = target, .fd = -1};
    if (target->socket_path) {
        struct sockaddr_un path = {.sun_family = AF_UNIX};
        memcpy(path.sun_path, target->socket_path, strlen(target->socket_path));
        transport->next_address = &(struct addrinfo){
            .ai_family = AF_UNIX, .ai_addr = (struct sockaddr *)&path, .ai_addrlen = sizeof path};
        try_next_address(transport, 0);
        return;
    }
    struct addrinfo numeric = {.ai_socktype = SOCK_STREAM,
                               .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (getaddrinfo(target->host, target->port, &numeric, &transport->addresses) == 0) {
        transport->next_address = transport->addresses;
        try_next_address(transport, 0);
        return;
    }
    transport->addresses = NULL;
    transport->lookup = ration_lookup_start(target->host, target->port);
    if (!transport->lookup)
        transport->problem = "cannot start a name look-up";
}

void ration_transport_close(struct transport *transport)
{
    if (transport->tls)
        gnutls_deinit(transport->tls);
    close_socket(transport);
    ration_lookup_abandon(transport->lookup);
    if (transport->addresses)
        freeaddrinfo(transport->addresses);
}

void ration_transport_discard(const struct transport *transport)
{
    if (transport->fd >= 0)
        setsockopt(transport->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
}

static bool is_ip_address(const char *name)
{
    struct in_addr unused;
    return strchr(name, ':') || inet_pton(AF_INET, name, &unused) == 1;
}

static bool start_tls(struct transport *transport)
{
    const struct target *target = transport->target;
    if (gnutls_init(&transport->tls, GNUTLS_CLIENT | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) < 0) {
        transport->tls = NULL;
        return false;
    }
    gnutls_session_t tls = transport->tls;
    const char *name = target->server_name;
    gnutls_session_set_verify_cert(tls, name, 0);
    gnutls_transport_set_int(tls, transport->fd);
    return gnutls_priority_set_direct(tls, PRIORITIES, NULL) == 0 &&
           gnutls_credentials_set(tls, GNUTLS_CRD_CERTIFICATE, target->credentials) == 0 &&
           gnutls_alpn_set_protocols(tls, &(gnutls_datum_t){(unsigned char *)"h2", 2}, 1, 0) == 0 &&
           (is_ip_address(name) ||
            gnutls_server_name_set(tls, GNUTLS_NAME_DNS, name, strlen(name)) == 0);
}

static void finish_connecting(struct transport *transport)
{
    if (poll(&(struct pollfd){transport->fd, POLLOUT, 0}, 1, 0) <= 0)
        return;
    int error = 0;
    getsockopt(transport->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    transport->is_connected = !error;
    if (error)
        try_next_address(transport, error);
    else if (!transport->target->credentials)
        transport->is_ready = true;
    else if (!start_tls(transport))
        transport->problem = "cannot set up TLS";
}

static size_t from_tls(struct transport *transport, ssize_t result)
{
    if (result < 0 && result != GNUTLS_E_AGAIN && result != GNUTLS_E_INTERRUPTED)
        transport->problem = gnutls_strerror((int)result);
    return result > 0 ? (size_t)result : 0;
}

static size_t from_socket(struct transport *transport, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        transport->problem = strerrordesc_np(errno);
    return result > 0 ? (size_t)result : 0;
}

static int steps_done(const struct transport *transport)
{
    return !transport->lookup + transport->is_connected + transport->is_ready;
}

bool ration_transport_connect(struct transport *transport)
{
    int steps_before = steps_done(transport);
    if (transport->lookup && ration_lookup_take(transport->lookup, &transport->addresses)) {
        ration_lookup_abandon(transport->lookup);
        transport->lookup = NULL;
        transport->next_address = transport->addresses;
        try_next_address(transport, 0);
    }
    if (transport->fd >= 0 && !transport->is_connected)
        finish_connecting(transport);
    if (transport->tls && !transport->problem) {
        int result = gnutls_handshake(transport->tls);
        transport->is_ready = result == 0;
        from_tls(transport, result);
    }
    return steps_done(transport) > steps_before;
}

struct pollfd ration_transport_wait(const struct transport *transport, bool has_output)
{
    if (transport->lookup)
        return (struct pollfd){ration_lookup_fd(transport->lookup), POLLIN, 0};
    if (transport->is_ready)
        return (struct pollfd){transport->fd, has_output ? POLLIN | POLLOUT : POLLIN, 0};
    bool is_reading = transport->tls && gnutls_record_get_direction(transport->tls) == 0;
    return (struct pollfd){transport->fd, is_reading ? POLLIN : POLLOUT, 0};
}

size_t ration_transport_read(struct transport *transport, void *bytes, size_t size)
{
    ssize_t result = transport->tls ? gnutls_record_recv(transport->tls, bytes, size)
                                    : recv(transport->fd, bytes, size, 0);
    if (result == 0)
        transport->problem = "the server closed the connection";
    return (transport->tls ? from_tls : from_socket)(transport, result);
}

size_t ration_transport_write(struct transport *transport, const void *bytes, size_t size)
{
    if (!transport->tls)
        return from_socket(transport, send(transport->fd, bytes, size, MSG_NOSIGNAL));
    /* GnuTLS has kept the record that it could not send, and reports its size once it has. */
    ssize_t result = transport->is_write_unfinished
                         ? gnutls_record_send(transport->tls, NULL, 0)
                         : gnutls_record_send(transport->tls, bytes, size);
    transport->is_write_unfinished = result < 0;
    return from_tls(transport, result);
}
