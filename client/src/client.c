/* Opening, closing, and the calls. */
#include "client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/un.h>

#define USUAL_ADDRESS "127.0.0.1:8471"
#define USUAL_PORT "8471"
#define UNIX_PREFIX "unix:"
#define USUAL_TIMEOUT_MS 250
#define SEPARATORS ", \t\r\n"
#define OUT_OF_MEMORY "out of memory"

/* gRPC writes it as unix:PATH or unix://PATH. */
static const char *aim_at_socket(const ration_client *client, struct server *server)
{
    const char *path = server->authority + strlen(UNIX_PREFIX);
    path += strncmp(path, "///", 3) == 0 ? 2 : 0;
    server->target.socket_path = path;
    server->target.server_name = client->server_name ? client->server_name : "localhost";
    return *path && strlen(path) < sizeof((struct sockaddr_un){0}.sun_path)
               ? NULL
               : "the path of a Unix socket has 1 to 107 bytes";
}

static const char *add_server(ration_client *client, const char *address, size_t size)
{
    struct server *servers = realloc(client->servers, (client->server_count + 1) * sizeof *servers);
    if (!servers)
        return OUT_OF_MEMORY;
    client->servers = servers;
    struct server *server = &servers[client->server_count++];
    *server = (struct server){.authority = strndup(address, size),
                              .target = {.credentials = client->credentials}};
    if (!server->authority)
        return OUT_OF_MEMORY;

    if (strncmp(server->authority, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0)
        return aim_at_socket(client, server);
    bool is_bracketed = *address == '[';
    const char *host = server->authority + is_bracketed;
    size_t host_size = strcspn(host, is_bracketed ? "]" : ":");
    const char *rest = host + host_size + (host[host_size] == ']');
    const char *port = *rest == ':' ? rest + 1 : *rest ? "" : USUAL_PORT;
    char *end;
    unsigned long number = strtoul(port, &end, 10);
    if (!host_size || *end || number == 0 || number > UINT16_MAX)
        return "an address is HOST:PORT, [IPV6]:PORT or unix:PATH";
    server->target.host = strndup(host, host_size);
    server->target.port = strdup(port);
    server->target.server_name = client->server_name ? client->server_name : server->target.host;
    return server->target.host && server->target.port ? NULL : OUT_OF_MEMORY;
}

static const char *add_servers(ration_client *client, const char *addresses)
{
    const char *problem = NULL;
    while (!problem && *(addresses += strspn(addresses, SEPARATORS))) {
        size_t size = strcspn(addresses, SEPARATORS);
        problem = add_server(client, addresses, size);
        addresses += size;
    }
    return problem || client->server_count ? problem : "there is no address";
}

static const char *load_credentials(ration_client *client, const struct ration_options *options)
{
    if (!options->tls && !options->ca_file && !options->cert_file && !options->key_file &&
        !options->server_name)
        return NULL;
    if (gnutls_certificate_allocate_credentials(&client->credentials) != 0 ||
        (options->server_name && !(client->server_name = strdup(options->server_name))))
        return OUT_OF_MEMORY;
    if ((options->ca_file ? gnutls_certificate_set_x509_trust_file(
                                client->credentials, options->ca_file, GNUTLS_X509_FMT_PEM)
                          : gnutls_certificate_set_x509_system_trust(client->credentials)) <= 0)
        return "ca_file, or else the system's store, holds no readable certificate";
    if (!options->cert_file != !options->key_file ||
        (options->cert_file &&
         gnutls_certificate_set_x509_key_file(client->credentials, options->cert_file,
                                              options->key_file, GNUTLS_X509_FMT_PEM) < 0))
        return "cert_file and key_file must be a readable PEM certificate and its key";
    return NULL;
}

/* Without the line's end, which a token read from a file still has. */
static const char *set_token(ration_client *client, const char *token)
{
    size_t size = token ? strcspn(token, " \t\r\n") : 0;
    if (token && token[size + strspn(token + size, " \t\r\n")])
        return "a token has no spaces or line breaks";
    if (size && asprintf(&client->authorization, "Bearer %.*s", (int)size, token) < 0) {
        client->authorization = NULL;
        return OUT_OF_MEMORY;
    }
    return NULL;
}

static const char *configure(ration_client *client, const struct ration_options *options)
{
    TAILQ_INIT(&client->sent);
    TAILQ_INIT(&client->waiting);
    TAILQ_INIT(&client->ended);
    client->timeout_ms = options->timeout_ms ? options->timeout_ms : USUAL_TIMEOUT_MS;
    client->fail_open = options->fail_open;
    if (getrandom(client->id, sizeof client->id, 0) != sizeof client->id)
        return "the system has no source of random numbers";
    const char *problem = set_token(client, options->token);
    if (!problem)
        problem = load_credentials(client, options);
    return problem ? problem
                   : add_servers(client, options->addresses ? options->addresses : USUAL_ADDRESS);
}

ration_client *ration_open(const struct ration_options *options, const char **problem)
{
    ration_client *client = calloc(1, sizeof *client);
    const char *found =
        client ? configure(client, options ? options : &(struct ration_options){0}) : OUT_OF_MEMORY;
    if (problem)
        *problem = found;
    if (!found)
        return client;
    ration_close(client);
    return NULL;
}

void ration_close(ration_client *client)
{
    if (!client)
        return;
    size_t server_count = client->server_count;
    ration_engine_stop(client);
    for (size_t i = 0; i < server_count; i++) {
        free(client->servers[i].authority);
        free(client->servers[i].target.host);
        free(client->servers[i].target.port);
    }
    if (client->credentials)
        gnutls_certificate_free_credentials(client->credentials);
    ration_readiness_free(client->readiness);
    free(client->servers);
    free(client->authorization);
    free(client->server_name);
    free(client);
}

static void await(ration_client *client, struct request *request)
{
    request->is_awaited = true;
    ration_engine_add(client, request);
    for (ration_engine_advance(client, false); !request->is_done;
         ration_engine_advance(client, true)) {
        uint64_t until_ms;
        struct pollfd awaited = ration_engine_wait(client, &until_ms);
        uint64_t now_ms = ration_now_ms();
        poll(&awaited, 1, (int)MIN(until_ms - MIN(until_ms, now_ms), INT32_MAX));
    }
    ration_readiness_update(client);
}

static enum ration_error call_and_wait(ration_client *client, enum ration_rpc rpc,
                                       const struct ration_call *calls, size_t count,
                                       struct ration_decision *decisions)
{
    struct request *request = ration_request_create(rpc, calls, count);
    if (!request) {
        for (size_t i = 0; i < count; i++)
            ration_decide_alone(&decisions[i], RATION_FAILED, OUT_OF_MEMORY, false);
        return RATION_FAILED;
    }
    request->decisions = decisions;
    await(client, request);
    enum ration_error error = request->error;
    free(request);
    return error;
}

enum ration_error ration_check(ration_client *client, const struct ration_call *call,
                               struct ration_decision *decision)
{
    return call_and_wait(client, RATION_CHECK, call, 1, decision);
}

enum ration_error ration_consume(ration_client *client, const struct ration_call *call,
                                 struct ration_decision *decision)
{
    return call_and_wait(client, RATION_CONSUME, call, 1, decision);
}

enum ration_error ration_charge(ration_client *client, const struct ration_call *call,
                                struct ration_decision *decision)
{
    return call_and_wait(client, RATION_CHARGE, call, 1, decision);
}

enum ration_error ration_refund(ration_client *client, const struct ration_call *call,
                                struct ration_decision *decision)
{
    return call_and_wait(client, RATION_REFUND, call, 1, decision);
}

enum ration_error ration_consume_batch(ration_client *client, const struct ration_call *calls,
                                       size_t count, struct ration_decision *decisions)
{
    return call_and_wait(client, RATION_CONSUME_BATCH, calls, count, decisions);
}

static void start(ration_client *client, struct request *request)
{
    ration_engine_add(client, request);
    /* It is sent on the loop's next turn, in one write with the others of this turn. */
    if (!client->is_advancing)
        ration_readiness_signal(client);
}

enum ration_error ration_start(ration_client *client, enum ration_rpc rpc,
                               const struct ration_call *calls, size_t count,
                               ration_callback *callback, void *context)
{
    if (!callback || rpc > RATION_CONSUME_BATCH || (rpc != RATION_CONSUME_BATCH && count != 1))
        return RATION_INVALID_CALL;
    if (!client->server_count || ration_fd(client) < 0)
        return RATION_FAILED;
    struct request *request = ration_request_create(rpc, calls, count);
    if (request)
        request->decisions =
            count > 1 ? malloc(count * sizeof *request->decisions) : &request->only_decision;
    if (!request || !request->decisions) {
        free(request);
        return RATION_FAILED;
    }
    request->callback = callback;
    request->context = context;
    start(client, request);
    return RATION_OK;
}

enum ration_error ration_settle(ration_client *client, const struct ration_settlement *settlement,
                                enum ration_settled *result)
{
    struct request *request = ration_request_create_settlement(settlement);
    if (request)
        await(client, request);
    if (result)
        *result = request ? request->settled : RATION_NOT_SETTLED;
    if (!request)
        return RATION_FAILED;
    enum ration_error error = request->error;
    free(request);
    return error;
}

enum ration_error ration_start_settle(ration_client *client,
                                      const struct ration_settlement *settlement,
                                      ration_settle_callback *callback, void *context)
{
    struct request *request = client->server_count && ration_fd(client) >= 0
                                  ? ration_request_create_settlement(settlement)
                                  : NULL;
    if (!request)
        return RATION_FAILED;
    request->settle_callback = callback;
    request->context = context;
    start(client, request);
    return RATION_OK;
}
