/* TLS for the listeners and to Valkey, with certificates that can be replaced while connections use
 * them. */
#pragma once

#include "base/buffer.h"

#include <gnutls/gnutls.h>

struct tls_files {
    const char *certificate; /* may be NULL for a client, with the key */
    const char *key;
    const char *ca; /* of the other side. With none, a server asks for no certificate, and a client
                       trusts the system's */
    bool is_client;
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
    const char *names[2]; /* of a server: its certificate has to have one of them */
    bool is_established;
    bool is_peer_checked;
    bool is_peer_verified;
    const char *problem; /* why the connection has to end */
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
/* Likewise as a client, which asks for `host` and accepts either name. Both must last. Decrypting
 * nothing starts the handshake. */
void tls_connect(struct tls *tls, struct tls_identity *identity, const char *host,
                 const char *other_name);
void tls_close(struct tls *tls);
/* Both add what is to be sent to `wire`, and return false if the connection has to end. */
bool tls_decrypt(struct tls *tls, struct text received, struct buffer *plain, struct buffer *wire);
bool tls_encrypt(struct tls *tls, struct text plain, struct buffer *wire);
