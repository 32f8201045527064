/* A small API gateway on libmicrohttpd that asks ration about every request.
 *
 *     cc gateway.c $(pkg-config --cflags --libs ration libmicrohttpd) -o gateway
 *     ./gateway 8080 127.0.0.1:8471          (RATION_TOKEN holds the token, if the server has any)
 */
#include <ration.h>

#include <arpa/inet.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *find_key(struct MHD_Connection *connection)
{
    const char *authorization =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    if (authorization && strncmp(authorization, "Bearer ", 7) == 0)
        return authorization + 7;
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "X-API-Key");
}

/* ration wants the path as the client sent it. */
static size_t keep_escapes(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused, (void)connection;
    return strlen(text);
}

static enum MHD_Result answer(void *client, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request)
{
    (void)version, (void)upload;
    if (!*request || *upload_size) { /* answer once the whole request is in */
        *request = connection;
        *upload_size = 0;
        return MHD_YES;
    }
    char ip[INET_ADDRSTRLEN];
    const struct sockaddr_in *peer =
        (void *)MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
            ->client_addr;
    struct ration_call call = {
        .api_key = find_key(connection),
        .ip = inet_ntop(AF_INET, &peer->sin_addr, ip, sizeof ip),
        .method = method,
        .path = path,
    };
    struct ration_decision decision;
    if (ration_consume(client, &call, &decision) != RATION_OK)
        fprintf(stderr, "ration: %s\n", decision.reason);

    const char *body = decision.allowed ? "Hello from the API.\n" : decision.body;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
    for (size_t i = 0; i < decision.header_count; i++)
        MHD_add_response_header(response, decision.headers[i].name, decision.headers[i].value);
    enum MHD_Result result = MHD_queue_response(connection, decision.status, response);
    MHD_destroy_response(response);
    ration_release(&decision);
    return result;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: gateway PORT RATION_ADDRESSES\n", stderr);
        return 2;
    }
    const char *problem;
    struct ration_options options = {.addresses = argv[2], .token = getenv("RATION_TOKEN")};
    ration_client *client = ration_open(&options, &problem);
    if (!client) {
        fprintf(stderr, "ration: %s\n", problem);
        return 1;
    }
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)strtol(argv[1], NULL, 10)),
        .sin_addr = {htonl(INADDR_LOOPBACK)},
    };
    /* One thread serves every request, so one client is enough. */
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_AUTO | MHD_USE_ERROR_LOG, 0, NULL, NULL, answer, client, MHD_OPTION_SOCK_ADDR,
        &address, MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL, MHD_OPTION_END);
    while (daemon && MHD_run_wait(daemon, -1) == MHD_YES)
        continue;
    ration_close(client);
    return 1;
}
