#include "net/http_server.h"

#include "api/router.h"
#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "net/handler_threads.h"

#include <gnutls/abstract.h>
#include <microhttpd.h>

#include <stdlib.h>

/* libmicrohttpd writes a reply's headers in what the request's have left of one pool. */
#define REPLY_HEADER_BYTES (6 * KIB)
#define POOL_BYTES (MAX_HEADER_BYTES + REPLY_HEADER_BYTES)
/* What it takes from there for each header or query parameter, and for the headers that it adds. */
#define ENTRY_BYTES 64
#define OWN_HEADER_BYTES 512

/* See hide_cookies. */
static const char no_cookies[] = "";

struct http_server {
    struct MHD_Daemon *daemon;
    struct peers *peers;
    bool is_admin;
    struct handler_threads *threads; /* for the admin port */
    uv_poll_t poll;
    uv_timer_t timer;
    uv_idle_t idle;
    size_t request_count;
    bool is_closing;
    bool has_resumed;
    bool has_begun; /* a call, since the engine was last flushed */
    uint64_t run_ns;
    struct tls_identity *identity; /* of the connection that is being adopted */
};

struct connection {
    struct peer peer;
    struct tls tls;
    char address[INET6_ADDRSTRLEN];
};

struct http_request {
    struct exchange exchange;
    struct http_server *server;
    struct MHD_Connection *handle;
    bool has_waited;
    uint64_t started_ns;
    size_t pooled_bytes;
};

static enum MHD_Result collect_header(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    (void)kind;
    struct exchange *exchange = context;
    if (value != no_cookies)
        headers_add(&exchange->rpc.arena, &exchange->headers, (struct text){name, name_size},
                    (struct text){value, value_size});
    return MHD_YES;
}

static struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* libmicrohttpd would copy and split the first Cookie header into the pool, at many times its size.
 * This runs before the headers are read, so the first is ours. */
static void *hide_cookies(void *context, const char *target, struct MHD_Connection *handle)
{
    (void)context, (void)target;
    MHD_set_connection_value(handle, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE, no_cookies);
    return NULL;
}

static size_t pooled_bytes(struct MHD_Connection *handle)
{
    int count =
        MHD_get_connection_values_n(handle, MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND, NULL, NULL);
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size +
           (size_t)count * ENTRY_BYTES;
}

static size_t line_bytes(const struct header *header)
{
    return header->name.size + header->value.size + sizeof ": \r\n";
}

/* A call that has been charged must get its answer, so the largest headers give way. */
static void fit_reply_headers(struct headers *headers, size_t room)
{
    size_t size = OWN_HEADER_BYTES;
    for (size_t i = 0; i < headers->count; i++)
        size += line_bytes(&headers->items[i]);
    while (size > room) {
        struct header *largest = NULL;
        for (struct header *header = headers->items; header < headers->items + headers->count;
             header++) {
            struct text name = header->name;
            bool is_needed = text_take_prefix(&name, "Ration-") && !text_is(name, "Body");
            if (!is_needed && (!largest || line_bytes(header) > line_bytes(largest)))
                largest = header;
        }
        if (!largest)
            return;
        log_warning("left the header %s out of a reply, which had no room for it",
                    largest->name.data);
        size -= line_bytes(largest);
        *largest = headers->items[--headers->count];
    }
}

static struct exchange *begin(struct http_server *server, struct MHD_Connection *handle,
                              const char *path, const char *method)
{
    struct connection *connection = connection_of(handle);
    struct arena arena = {0};
    struct http_request *request = arena_alloc(&arena, sizeof *request);
    request->server = server;
    request->handle = handle;
    request->has_waited = false;
    request->started_ns = 0;
    struct exchange *exchange = &request->exchange;
    *exchange = (struct exchange){
        .rpc = {.arena = arena, .engine = server->peers->engine},
        .is_on_admin_port = server->is_admin,
        .has_certificate = tls_is_peer_verified(&connection->tls),
        .is_peer_trusted = connection->peer.is_trusted,
        .peer = text_of(connection->address),
        .method = text_of(method),
        .path = text_of(path),
    };
    server->request_count++;
    MHD_get_connection_values_n(handle, MHD_HEADER_KIND, collect_header, exchange);
    exchange->body.arena = &exchange->rpc.arena;
    request->pooled_bytes = pooled_bytes(handle);
    if (request->pooled_bytes > MAX_HEADER_BYTES)
        exchange_respond(exchange, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE, NULL, TEXT(""));
    else
        router_begin(exchange);
    if (exchange->is_proven)
        peers_prove(server->peers, &connection->peer);
    return exchange;
}

static enum MHD_Result respond(struct http_server *server, struct MHD_Connection *handle,
                               struct exchange *exchange)
{
    struct MHD_Response *response = must(MHD_create_response_from_buffer(
        exchange->reply_body.size, (void *)exchange->reply_body.data, MHD_RESPMEM_PERSISTENT));
    size_t used_bytes = CONTAINER_OF(exchange, struct http_request, exchange)->pooled_bytes;
    fit_reply_headers(&exchange->reply_headers, POOL_BYTES - MIN(POOL_BYTES, used_bytes));
    for (size_t i = 0; i < exchange->reply_headers.count; i++)
        MHD_add_response_header(response, exchange->reply_headers.items[i].name.data,
                                exchange->reply_headers.items[i].value.data);
    if (server->peers->engine->service->is_stopping)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    enum MHD_Result result = MHD_queue_response(handle, exchange->status, response);
    MHD_destroy_response(response);
    peers_hold(server->peers, &connection_of(handle)->peer, exchange->reply_body.size);
    return result;
}

static void refuse_oversized(struct exchange *exchange)
{
    if (!exchange->status)
        rpc_fail_oversized(&exchange->rpc);
    engine_flush(exchange->rpc.engine);
}

/* A client that waits for leave to send its body, or announces an absurd one, is answered at once.
 * Otherwise an answer has to wait for the end of the request: an earlier one ends keep-alive, and
 * the reset that follows can destroy it. */
static bool answers_early(struct exchange *exchange)
{
    uint64_t size;
    if (!text_to_number(headers_find(&exchange->headers, TEXT("Content-Length")), &size) ||
        size <= method_max_bytes(exchange->rpc.method))
        return false;
    refuse_oversized(exchange);
    return size > MAX_DISCARDED_BYTES || headers_find(&exchange->headers, TEXT("Expect")).size;
}

static enum MHD_Result take_body(struct http_server *server, struct MHD_Connection *handle,
                                 struct exchange *exchange, struct text part)
{
    exchange->received_bytes += part.size;
    if (exchange->received_bytes > method_max_bytes(exchange->rpc.method))
        refuse_oversized(exchange);
    if (!exchange->status && exchange->rpc.method) /* a page ignores its body */
        buffer_add(&exchange->body, part);
    peers_hold(server->peers, &connection_of(handle)->peer, exchange->body.size);
    return exchange->received_bytes > MAX_DISCARDED_BYTES ? MHD_NO : MHD_YES;
}

static void resume(struct exchange *exchange)
{
    struct http_request *request = CONTAINER_OF(exchange, struct http_request, exchange);
    request->server->has_resumed = true;
    MHD_resume_connection(request->handle);
}

/* A call is begun in one run of the daemon and answered in the next, with those of the other
 * connections. libmicrohttpd comes back to a request that has no response yet. Returns whether it
 * has one. */
static bool handle_request(struct http_request *request)
{
    struct exchange *exchange = &request->exchange;
    struct http_server *server = request->server;
    if (request->started_ns || server->is_closing)
        return false;
    server->has_begun = true;
    bool has_thread = exchange->rpc.method && exchange->rpc.method->runs != ON_EVENT_LOOP;
    bool may_suspend =
        has_thread || (exchange->rpc.engine->service->store->is_remote && !server->is_admin);
    /* Suspended on its first visit, a connection reads again on resuming, and would drop the reply
     * to a client that has shut its sending side. */
    if (may_suspend && !request->has_waited) {
        request->has_waited = true;
        return false;
    }
    request->started_ns = server->run_ns;
    if (has_thread) {
        MHD_suspend_connection(request->handle);
        handler_threads_run(server->threads, exchange);
        return false;
    }
    exchange_run(exchange);
    if (!exchange->status && may_suspend) {
        exchange->on_response = resume;
        MHD_suspend_connection(request->handle);
    }
    return exchange->status;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **request)
{
    (void)version;
    struct http_server *server = context;
    struct exchange *exchange = *request;
    if (!exchange) {
        *request = exchange = begin(server, handle, path, method);
        return answers_early(exchange) ? respond(server, handle, exchange) : MHD_YES;
    }
    if (*body_size) {
        struct text part = {body, *body_size};
        *body_size = 0;
        return take_body(server, handle, exchange, part);
    }
    struct http_request *own = CONTAINER_OF(exchange, struct http_request, exchange);
    if (!exchange->status && !handle_request(own))
        return MHD_YES;
    if (own->started_ns && exchange->is_proven && !server->is_admin)
        tally_latency(&exchange->rpc.engine->tally, PROTOCOL_HTTP, server->run_ns - own->started_ns,
                      1);
    return respond(server, handle, exchange);
}

static void on_request_end(void *context, struct MHD_Connection *handle, void **request,
                           enum MHD_RequestTerminationCode reason)
{
    (void)reason;
    struct http_server *server = context;
    struct exchange *exchange = *request;
    if (!exchange)
        return;
    *request = NULL;
    if (!exchange->status) /* its call may still be queued */
        engine_flush(server->peers->engine);
    server->request_count--;
    arena_free(&exchange->rpc.arena);
    peers_hold(server->peers, &connection_of(handle)->peer, 0);
}

static void on_connection(void *context, struct MHD_Connection *handle, void **socket_context,
                          enum MHD_ConnectionNotificationCode event)
{
    struct http_server *server = context;
    struct connection *connection = *socket_context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        peers_remove(server->peers, &connection->peer);
        tls_identity_release(connection->tls.identity);
        free(connection);
        return;
    }
    *socket_context = connection = must(calloc(1, sizeof *connection));
    peers_add(server->peers, &connection->peer,
              MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    uv_ip_name(MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
               connection->address, sizeof connection->address);
    /* libmicrohttpd cannot replace its own certificates, and never verifies a client's. */
    if (server->identity)
        tls_adopt(&connection->tls,
                  MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
                  server->identity);
}

static void run(struct http_server *server);

static void on_poll(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    run(poll->data);
}

static void on_timer(uv_timer_t *timer)
{
    run(timer->data);
}

static void on_idle(uv_idle_t *idle)
{
    run(idle->data);
}

static void run(struct http_server *server)
{
    for (int runs = 0; runs < 2 && (!runs || server->has_begun); runs++) {
        server->has_begun = server->has_resumed = false;
        server->run_ns = uv_hrtime();
        MHD_run(server->daemon);
        engine_flush(server->peers->engine);
    }
    MHD_UNSIGNED_LONG_LONG wait_ms;
    bool has_deadline = MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES;
    /* A timer of 0 that restarts itself would keep libuv from polling anything else. */
    if (server->has_resumed || (has_deadline && wait_ms == 0)) {
        uv_idle_start(&server->idle, on_idle);
        return;
    }
    uv_idle_stop(&server->idle);
    if (has_deadline && !uv_is_active((uv_handle_t *)&server->timer))
        uv_timer_start(&server->timer, on_timer, wait_ms, 0);
}

/* Only there to satisfy libmicrohttpd, which will not start without a source of certificates. */
static int no_certificate(gnutls_session_t session, const gnutls_datum_t *names, int name_count,
                          const gnutls_pk_algorithm_t *kinds, int kind_count,
                          gnutls_pcert_st **chain, unsigned *chain_length, gnutls_privkey_t *key)
{
    (void)session, (void)names, (void)name_count, (void)kinds, (void)kind_count, (void)chain,
        (void)key;
    *chain_length = 0;
    return -1;
}

struct http_server *http_server_create(uv_loop_t *loop, struct peers *peers, bool is_admin,
                                       bool has_tls)
{
    struct http_server *server = must(calloc(1, sizeof *server));
    server->peers = peers;
    server->is_admin = is_admin;
    unsigned flags =
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_SUPPRESS_DATE_NO_CLOCK |
        (has_tls ? MHD_USE_TLS : 0) |
        (is_admin || peers->engine->service->store->is_remote ? MHD_ALLOW_SUSPEND_RESUME : 0);
    server->daemon = MHD_start_daemon(
        flags, 0, NULL, NULL, on_request, server, MHD_OPTION_NOTIFY_COMPLETED, on_request_end,
        server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_CONNECTION_LIMIT,
        UINT_MAX, MHD_OPTION_CONNECTION_TIMEOUT, MAX_IDLE_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, POOL_BYTES, MHD_OPTION_URI_LOG_CALLBACK, hide_cookies,
        NULL, MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        has_tls ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END, no_certificate, MHD_OPTION_END);
    if (server->daemon && is_admin)
        server->threads = handler_threads_start(peers->engine->service, loop, resume);
    if (!server->daemon || (is_admin && !server->threads)) {
        free(server);
        return NULL;
    }
    uv_poll_init(loop, &server->poll,
                 MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_timer_init(loop, &server->timer);
    uv_idle_init(loop, &server->idle);
    server->poll.data = server->timer.data = server->idle.data = server;
    uv_poll_start(&server->poll, UV_READABLE, on_poll);
    return server;
}

void http_server_adopt(struct http_server *server, int fd, struct tls_identity *identity)
{
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    /* A peer on a Unix socket counts as one on loopback. */
    if (getpeername(fd, (struct sockaddr *)&address, &size) != 0 ||
        address.sin6_family == AF_UNIX) {
        address = (struct sockaddr_in6){AF_INET6, .sin6_addr = in6addr_loopback};
        size = sizeof address;
    }
    server->identity = identity;
    MHD_add_connection(server->daemon, fd, (struct sockaddr *)&address, size);
    run(server);
}

void http_server_send_late_replies(struct http_server *server)
{
    if (server->has_resumed)
        run(server);
}

bool http_server_is_idle(const struct http_server *server)
{
    return server->request_count == 0;
}

void http_server_close(struct http_server *server)
{
    /* Calls that were answered at the last moment: one run queues their replies, and one sends. */
    server->is_closing = true;
    if (server->threads)
        handler_threads_stop(server->threads);
    MHD_run(server->daemon);
    MHD_run(server->daemon);
    uv_close((uv_handle_t *)&server->poll, NULL);
    uv_close((uv_handle_t *)&server->timer, NULL);
    uv_close((uv_handle_t *)&server->idle, NULL);
    MHD_stop_daemon(server->daemon);
}

void http_server_free(struct http_server *server)
{
    handler_threads_free(server->threads);
    free(server);
}
