/* A health check for containers, which have no curl. */
#include "command/command.h"

#include "base/log.h"
#include "net/endpoint.h"

#include <curl/curl.h>

#define PATIENCE_SECONDS 2L

static const struct flag flags[] = {
    {"http", "ADDR", "the server's HTTP port (127.0.0.1:" USUAL_HTTP_PORT ")", true},
    {"tls-cert", "FILE", "as the server was given it; it only says that there is TLS", true},
    {0},
};

static enum exit_code check_readiness(const struct arguments *arguments)
{
    struct arena *arena = arguments->arena;
    struct endpoint endpoint;
    struct text addresses = text_of(flag_value(arguments, "http", ""));
    const char *problem =
        endpoint_parse(arena, arena_copy(arena, text_take_until(&addresses, ',')).data,
                       USUAL_HTTP_PORT, &endpoint);
    if (problem)
        return usage_error(arguments, "--http: %s", problem);
    /* To connect to the address of all interfaces is to connect to loopback. */
    const char *url = arena_printf(
        arena, "http%s://%s/readyz", flag_value(arguments, "tls-cert", NULL) ? "s" : "",
        endpoint_path(&endpoint) ? "localhost" : endpoint_format(arena, &endpoint));
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, endpoint_path(&endpoint));
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, PATIENCE_SECONDS);
    /* Nothing secret is sent, and the certificate is seldom for this address. */
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (result != CURLE_OK)
        log_error("%s is not ready: %s", url, curl_easy_strerror(result));
    return result == CURLE_OK ? EXIT_OK : EXIT_FAILED;
}

const struct command ready_command = {
    .name = "ready",
    .summary = "Check that a server answers gateways",
    .details = "It needs no token, and exits with 1 if the server is not ready.",
    .flags = {flags},
    .run = check_readiness,
};
