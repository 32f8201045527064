#include "cli/remote.h"

#include "base/log.h"
#include "command/token_files.h"
#include "net/endpoint.h"
#include "wire/field.h"
#include "wire/json.h"

#include <curl/curl.h>
#include <stdio.h>

#define CONNECT_SECONDS 5L
#define CALL_SECONDS 120L

const struct flag remote_flags[] = {
    {"admin", "ADDR",
     "the server's admin port; https://HOST:PORT for TLS (127.0.0.1:" USUAL_ADMIN_PORT ")", true},
    {"admin-token-file", "FILE", "holds the admin token", true},
    {"data", "DIR", "the server's data folder, to read the token from there", true},
    {"ca", "FILE", "the CA of the server's certificate; implies TLS", true},
    {"client-cert", "FILE", "a client certificate", true},
    {"client-key", "FILE", "its private key", true},
    {"json", NULL, "print the reply as JSON", false},
    {0},
};

static const char *base_url(const struct arguments *arguments, const char *address)
{
    struct text host = text_of(address);
    while (host.size && host.data[host.size - 1] == '/')
        host.size--;
    if (strstr(address, "://"))
        return arena_copy(arguments->arena, host).data;
    /* The forms that `serve` takes, since both read RATION_ADMIN. */
    uint64_t port;
    const char *before = text_to_number(host, &port) ? "127.0.0.1:"
                         : *address == ':'           ? "127.0.0.1"
                                                     : "";
    const char *colon = strrchr(address, ':');
    bool has_port = *before || (colon && !strchr(colon, ']'));
    return arena_printf(arguments->arena, "%s://%s%.*s%s",
                        flag_value(arguments, "ca", NULL) ? "https" : "http", before,
                        TEXT_ARG(host), has_port ? "" : ":" USUAL_ADMIN_PORT);
}

static size_t collect(char *bytes, size_t size, size_t count, void *body)
{
    buffer_add_bytes(body, bytes, size * count);
    return size * count;
}

bool remote_open(struct remote *remote, const struct arguments *arguments, const char *address)
{
    struct arena *arena = arguments->arena;
    *remote =
        (struct remote){.arguments = arguments, .prints_json = flag_value(arguments, "json", NULL)};
    const char *path = token_file_path(arguments, ACCESS_ADMIN);
    struct token_list tokens = {0};
    const char *problem = path ? token_list_read(arena, path, true, &tokens)
                               : "it needs the admin token: give --data DIR or --admin-token-file "
                                 "FILE, or set RATION_DATA";
    if (problem) {
        remote->code = usage_error(arguments, "%s", problem);
        return false;
    }
    struct text addresses =
        text_of(address ? address : flag_value(arguments, "admin", "127.0.0.1"));
    address = arena_copy(arena, text_take_until(&addresses, ',')).data;
    const char *socket_path =
        strncmp(address, "unix:", strlen("unix:")) == 0 ? address + strlen("unix:") : NULL;
    remote->url = base_url(arguments, socket_path ? "localhost" : address);
    remote->headers = curl_slist_append(
        NULL, arena_printf(arena, "Authorization: Bearer %s", token_list_strongest(&tokens).data));
    remote->headers = curl_slist_append(remote->headers, "Content-Type: application/proto");
    CURL *curl = remote->curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, remote->headers);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket_path);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_PROXY,
                     ""); /* a proxy from the environment would see the token */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, CALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, flag_value(arguments, "client-cert", NULL));
    curl_easy_setopt(curl, CURLOPT_SSLKEY, flag_value(arguments, "client-key", NULL));
    if (flag_value(arguments, "ca", NULL))
        curl_easy_setopt(curl, CURLOPT_CAINFO, flag_value(arguments, "ca", NULL));
    return true;
}

enum exit_code remote_close(struct remote *remote)
{
    curl_easy_cleanup(remote->curl);
    curl_slist_free_all(remote->headers);
    return remote->code;
}

static void report_error(struct remote *remote, struct arena *arena, long status, struct text body)
{
    const char *problem;
    json_t *error = json_parse(arena, body, &problem);
    const char *message = json_string_value(json_object_get(error, "message"));
    struct text code = text_of(json_string_value(json_object_get(error, "code")));
    if (!message || text_is(code, "unimplemented"))
        log_error("%s answered %ld; is that ration's admin port?", remote->url, status);
    else if (!remote->may_be_missing || !text_is(code, "not_found"))
        log_report(LOG_ERROR, message);
    remote->code = text_is(code, "not_found")                     ? EXIT_NOT_FOUND
                   : text_is(code, "unauthenticated") || !message ? EXIT_UNREACHABLE
                                                                  : EXIT_FAILED;
    json_decref(error);
}

void *remote_call(struct remote *remote, struct arena *arena, const char *method,
                  const void *request, const ProtobufCMessageDescriptor *reply)
{
    struct buffer sent = {.arena = arena};
    struct buffer received = {.arena = arena};
    message_encode(&sent, request);
    curl_easy_setopt(remote->curl, CURLOPT_URL,
                     arena_printf(arena, "%s/ration.v1.Admin/%s", remote->url, method));
    curl_easy_setopt(remote->curl, CURLOPT_POSTFIELDS, sent.data);
    curl_easy_setopt(remote->curl, CURLOPT_POSTFIELDSIZE, (long)sent.size);
    curl_easy_setopt(remote->curl, CURLOPT_WRITEDATA, &received);
    CURLcode result = curl_easy_perform(remote->curl);
    long status = 0;
    curl_easy_getinfo(remote->curl, CURLINFO_RESPONSE_CODE, &status);
    if (result == CURLE_OK && status != 200) {
        report_error(remote, arena, status, buffer_text(&received));
        return NULL;
    }
    const char *problem = curl_easy_strerror(result);
    void *message =
        result == CURLE_OK ? message_decode(arena, reply, buffer_text(&received), &problem) : NULL;
    if (!message) {
        log_error("no answer from %s: %s", remote->url, problem);
        remote->code = EXIT_UNREACHABLE;
    }
    return message;
}

void print_json(const void *message)
{
    struct arena arena = {0};
    struct buffer out = {.arena = &arena};
    json_encode(&out, message);
    puts(buffer_string(&out));
    arena_free(&arena);
}

enum exit_code remote_run(const struct arguments *arguments, const char *method,
                          const void *request, const struct presenter *presenter)
{
    struct remote remote;
    const void *reply =
        remote_open(&remote, arguments, flag_value(arguments, "against", NULL))
            ? remote_call(&remote, arguments->arena, method, request, presenter->reply)
            : NULL;
    if (reply && remote.prints_json)
        print_json(reply);
    else if (reply)
        presenter->print(arguments->arena, reply);
    if (reply && presenter->judge)
        remote.code = presenter->judge(reply);
    return remote_close(&remote);
}

ProtobufCBinaryData flag_wire(const struct arguments *arguments, const char *name)
{
    return to_wire(text_of(flag_value(arguments, name, NULL)));
}

bool flag_disabled(const struct arguments *arguments, void *message)
{
    bool disables = flag_value(arguments, "disabled", NULL);
    bool enables = flag_value(arguments, "enabled", NULL);
    if (disables && enables)
        usage_error(arguments, "give --disabled or --enabled, not both");
    else if (disables || enables)
        message_set_text(message, "disabled", disables ? TEXT("true") : TEXT("false"));
    return !disables || !enables;
}

size_t flag_clears(const struct arguments *arguments, ProtobufCBinaryData **fields)
{
    size_t count = 0;
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (strcmp(arguments->flags[i].name, "clear") == 0)
            *ARENA_PUSH(arguments->arena, *fields, count) =
                to_wire(text_of(arguments->flags[i].value));
    return count;
}
