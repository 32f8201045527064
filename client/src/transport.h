/* A byte stream to one server: the look-up, TCP and TLS. Nothing blocks. */
#pragma once

#include "resolver.h"

#include <gnutls/gnutls.h>
#include <poll.h>

struct target {
    char *host;
    char *port;
    const char *socket_path; /* in place of those two */
    const char *server_name;
    gnutls_certificate_credentials_t credentials; /* NULL for plain text */
};

struct transport {
    const struct target *target;
    struct lookup *lookup;
    struct addrinfo *addresses;
    const struct addrinfo *next_address;
    int fd;
    bool is_connected;
    gnutls_session_t tls;
    bool is_ready;
    bool is_write_unfinished;
    const char *problem; /* constant text; once it is set, close the transport */
};

void ration_transport_open(struct transport *transport, const struct target *target);
void ration_transport_close(struct transport *transport);
/* Has the close reset the connection, so that what the server has yet to read is lost. */
void ration_transport_discard(const struct transport *transport);

/* Takes the steps towards `is_ready` that need no waiting, and returns whether it finished any. */
bool ration_transport_connect(struct transport *transport);
/* What to wait for. */
struct pollfd ration_transport_wait(const struct transport *transport, bool has_output);

/* Both return how many bytes they moved: 0 if they have to wait, or on a problem. */
size_t ration_transport_read(struct transport *transport, void *bytes, size_t size);
size_t ration_transport_write(struct transport *transport, const void *bytes, size_t size);
