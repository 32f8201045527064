#include "wire/tls.h"

#include "base/address.h"
#include "base/bounds.h"
#include "base/memory.h"

#include <errno.h>
#include <gnutls/x509.h>
#include <stdatomic.h>
#include <stdlib.h>

#define PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
#define RECORD_BYTES (16 * KIB)

struct tls_identity {
    _Atomic size_t references;
    gnutls_certificate_credentials_t credentials;
    gnutls_priority_t priorities;
    bool asks_for_certificate;
};

static const char *read_files(struct arena *arena, const struct tls_files *files,
                              struct tls_identity *identity)
{
    int result =
        files->certificate
            ? gnutls_certificate_set_x509_key_file(identity->credentials, files->certificate,
                                                   files->key, GNUTLS_X509_FMT_PEM)
            : 0;
    if (result < 0)
        return arena_printf(arena, "cannot use the certificate %s with the key %s: %s",
                            files->certificate, files->key, gnutls_strerror(result));
    if (!files->ca) {
        if (files->is_client)
            gnutls_certificate_set_x509_system_trust(identity->credentials);
        return NULL;
    }
    result = gnutls_certificate_set_x509_trust_file(identity->credentials, files->ca,
                                                    GNUTLS_X509_FMT_PEM);
    if (result <= 0)
        return arena_printf(arena, "cannot use the CA %s: %s", files->ca,
                            result ? gnutls_strerror(result) : "it holds no certificate");
    return NULL;
}

struct tls_identity *tls_identity_load(struct arena *arena, const struct tls_files *files,
                                       const char **problem)
{
    struct tls_identity *identity = must(calloc(1, sizeof *identity));
    identity->references = 1;
    identity->asks_for_certificate = files->ca && !files->is_client;
    gnutls_certificate_allocate_credentials(&identity->credentials);
    gnutls_priority_init(&identity->priorities, PRIORITIES, NULL);
    must(identity->credentials);
    must(identity->priorities);
    *problem = read_files(arena, files, identity);
    if (!*problem)
        return identity;
    tls_identity_release(identity);
    return NULL;
}

void tls_identity_release(struct tls_identity *identity)
{
    if (!identity || --identity->references > 0)
        return;
    gnutls_certificate_free_credentials(identity->credentials);
    gnutls_priority_deinit(identity->priorities);
    free(identity);
}

void tls_adopt(struct tls *tls, gnutls_session_t session, struct tls_identity *identity)
{
    identity->references++;
    *tls = (struct tls){.session = session, .identity = identity};
    gnutls_priority_set(session, identity->priorities);
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, identity->credentials);
    if (identity->asks_for_certificate)
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUEST);
}

bool tls_is_peer_verified(struct tls *tls)
{
    if (!tls->session || tls->is_peer_checked)
        return tls->is_peer_verified;
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned faults;
    tls->is_peer_checked = true;
    tls->is_peer_verified =
        gnutls_certificate_verify_peers(tls->session, &purpose, 1, &faults) == 0 && !faults;
    return tls->is_peer_verified;
}

static ssize_t pull(gnutls_transport_ptr_t context, void *data, size_t size)
{
    struct tls *tls = context;
    size = MIN(size, tls->incoming.size);
    if (!size) {
        gnutls_transport_set_errno(tls->session, EAGAIN);
        return -1;
    }
    memcpy(data, tls->incoming.data, size);
    tls->incoming = text_skip(tls->incoming, size);
    return (ssize_t)size;
}

static ssize_t push(gnutls_transport_ptr_t context, const void *data, size_t size)
{
    buffer_add_bytes(((struct tls *)context)->outgoing, data, size);
    return (ssize_t)size;
}

static void open_session(struct tls *tls, struct tls_identity *identity, unsigned side)
{
    gnutls_session_t session = NULL;
    gnutls_init(&session, side | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);
    tls_adopt(tls, must(session), identity);
    gnutls_handshake_set_timeout(session, 0);
    gnutls_transport_set_ptr(session, tls);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_push_function(session, push);
}

void tls_open(struct tls *tls, struct tls_identity *identity)
{
    open_session(tls, identity, GNUTLS_SERVER);
    gnutls_alpn_set_protocols(tls->session, &(gnutls_datum_t){(unsigned char *)"h2", 2}, 1,
                              GNUTLS_ALPN_MANDATORY);
}

static int verify_server(gnutls_session_t session)
{
    const struct tls *tls = gnutls_transport_get_ptr(session);
    for (size_t i = 0; i < COUNT_OF(tls->names); i++) {
        unsigned status;
        if (gnutls_certificate_verify_peers3(session, tls->names[i], &status) == 0 && !status)
            return 0;
    }
    return GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR;
}

void tls_connect(struct tls *tls, struct tls_identity *identity, const char *host,
                 const char *other_name)
{
    open_session(tls, identity, GNUTLS_CLIENT);
    tls->names[0] = host;
    tls->names[1] = other_name;
    gnutls_session_set_verify_function(tls->session, verify_server);
    struct address address;
    if (!address_parse(text_of(host), &address))
        gnutls_server_name_set(tls->session, GNUTLS_NAME_DNS, host, strlen(host));
}

void tls_close(struct tls *tls)
{
    if (tls->session)
        gnutls_deinit(tls->session);
    tls_identity_release(tls->identity);
}

bool tls_decrypt(struct tls *tls, struct text received, struct buffer *plain, struct buffer *wire)
{
    tls->incoming = received;
    tls->outgoing = wire;
    for (;;) {
        ssize_t result;
        if (tls->is_established) {
            result =
                gnutls_record_recv(tls->session, buffer_room(plain, RECORD_BYTES), RECORD_BYTES);
            if (result == 0) {
                tls->problem = "it closed the connection";
                return false;
            }
            plain->size += (size_t)MAX(result, 0);
        } else {
            result = gnutls_handshake(tls->session);
            tls->is_established = result == 0;
        }
        /* GnuTLS also says AGAIN after a message of its own, with more to read. */
        if (result == GNUTLS_E_AGAIN && !tls->incoming.size)
            return true;
        if (result < 0 && result != GNUTLS_E_AGAIN) {
            tls->problem = gnutls_strerror((int)result);
            gnutls_alert_send_appropriate(tls->session, (int)result);
            return false;
        }
    }
}

bool tls_encrypt(struct tls *tls, struct text plain, struct buffer *wire)
{
    tls->outgoing = wire;
    while (plain.size) {
        ssize_t sent = gnutls_record_send(tls->session, plain.data, plain.size);
        if (sent < 0)
            return false;
        plain = text_skip(plain, (size_t)sent);
    }
    return true;
}
