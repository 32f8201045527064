/* TLS for every listener, with certificates that can be replaced while connections use them. */
#pragma once

#include "base/buffer.h"

#include <gnutls/gnutls.h>

struct tls_files {
    const char *certificate;
    const char *key;
    const char *client_ca; /* may be NULL */
};

/* Counted by reference, from any thread. */
struct tls_identity;

/* Returns NULL and sets `*problem` on failure. */
struct tls_identity *tls_identity_load(struct arena *arena, const struct tls_files *files,
                                       const char **problem);
void tls_identity_release(struct tls_identity *identity);

/* One connection's TLS. Zeroed, the connection is plain. */
struct tls {
    gnutls_session_t session;
    struct tls_identity *identity;
    bool is_established;
    bool is_peer_checked;
    bool is_peer_verified;
    struct text incoming;
    struct buffer *outgoing;
};

/* For a session that libmicrohttpd drives. It takes a reference, to be released after the session.
 */
void tls_adopt(struct tls *tls, gnutls_session_t session, struct tls_identity *identity);

/* Whether the client has proved a certificate from the client CA. Call after the handshake. A
 * client without one gets that far so that health checks work. */
bool tls_is_peer_verified(struct tls *tls);

/* A session of its own for HTTP/2, from and to memory. `tls` may not move. */
void tls_open(struct tls *tls, struct tls_identity *identity);
void tls_close(struct tls *tls);
/* Both add what is to be sent to `wire`, and return false if the connection has to end. */
bool tls_decrypt(struct tls *tls, struct text received, struct buffer *plain, struct buffer *wire);
bool tls_encrypt(struct tls *tls, struct text plain, struct buffer *wire);
