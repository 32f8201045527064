#include "net/grpc_server.h"

#include "api/methods.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "base/socket.h"
#include "net/grpc_session.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)
#define WRITE_BYTES (256 * KIB)
/* Fewer calls than this wait for those of other connections. Their cache misses then overlap, and a
 * client that has several connections is woken once rather than for each. */
#define CALLS_WORTH_A_WRITE 8

struct connection {
    LIST_ENTRY(connection) link;
    TAILQ_ENTRY(connection) due_link;
    bool is_due; /* it has read, and not yet written */
    struct grpc_server *server;
    struct peer peer;
    uv_poll_t poll;
    int awaited;
    struct tls tls;
    struct grpc_session *session; /* made on the first bytes, so a silent client costs little */
    struct buffer unsent;
    bool has_said_all;
};

struct grpc_server {
    uv_loop_t *loop;
    struct peers *peers;
    struct grpc_pool *pool;
    LIST_HEAD(, connection) connections;
    TAILQ_HEAD(, connection) due;
    struct buffer plain;
    struct buffer wire;
    char received[READ_BYTES];
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void free_connection(uv_handle_t *handle)
{
    free(handle->data);
}

static void set_due(struct connection *connection, bool is_due)
{
    if (is_due && !connection->is_due)
        TAILQ_INSERT_TAIL(&connection->server->due, connection, due_link);
    else if (!is_due && connection->is_due)
        TAILQ_REMOVE(&connection->server->due, connection, due_link);
    connection->is_due = is_due;
}

static void close_connection(struct connection *connection)
{
    set_due(connection, false);
    LIST_REMOVE(connection, link);
    uv_close((uv_handle_t *)&connection->poll, free_connection);
    peers_remove(connection->server->peers, &connection->peer);
    close(connection->peer.fd);
    if (connection->session)
        grpc_session_free(connection->session);
    tls_close(&connection->tls);
    buffer_free(&connection->unsent);
}

static void await(struct connection *connection, int events)
{
    if (connection->awaited != events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->awaited = events;
}

static bool gather_output(struct connection *connection)
{
    struct grpc_server *server = connection->server;
    if (!connection->session)
        return true;
    if (!connection->tls.session)
        return grpc_session_send(connection->session, &server->wire, WRITE_BYTES);
    server->plain.size = 0;
    return grpc_session_send(connection->session, &server->plain, WRITE_BYTES) &&
           tls_encrypt(&connection->tls, buffer_text(&server->plain), &server->wire);
}

/* One write for all the replies to one read. While some are unsent, nothing more is read. */
static bool flush(struct connection *connection)
{
    struct grpc_server *server = connection->server;
    bool has_more = true;
    if (!socket_send(connection->peer.fd, &connection->unsent))
        return false;
    if (!connection->unsent.size) {
        buffer_free(&connection->unsent);
        bool is_fine = gather_output(connection);
        has_more = server->wire.size >= WRITE_BYTES;
        if (!socket_send(connection->peer.fd, &server->wire) || !is_fine)
            return false;
    }
    if (server->wire.size)
        buffer_add(&connection->unsent, buffer_text(&server->wire));
    has_more |= connection->unsent.size > 0;
    await(connection, has_more ? UV_WRITABLE : UV_READABLE);
    if (!connection->session)
        return true;

    /* Closing with unread input would reset the connection, and could destroy the last replies. */
    if (!has_more && !connection->has_said_all && grpc_session_is_over(connection->session))
        connection->has_said_all = shutdown(connection->peer.fd, SHUT_WR) == 0;
    peers_hold(server->peers, &connection->peer,
               grpc_session_held_bytes(connection->session) + connection->unsent.capacity);
    return true;
}

static bool decrypt(struct connection *connection, struct text *bytes)
{
    struct grpc_server *server = connection->server;
    server->plain.size = 0;
    bool is_fine = tls_decrypt(&connection->tls, *bytes, &server->plain, &server->wire);
    *bytes = buffer_text(&server->plain);
    if (!is_fine)
        socket_send(connection->peer.fd, &server->wire); /* the alert that says why */
    return is_fine;
}

static bool receive(struct connection *connection)
{
    struct grpc_server *server = connection->server;
    struct engine *engine = server->peers->engine;
    ssize_t size = recv(connection->peer.fd, server->received, sizeof server->received, 0);
    if (size <= 0 || connection->has_said_all)
        return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));

    struct grpc_input input = {{server->received, (size_t)size},
                               uv_hrtime(),
                               .is_peer_trusted = connection->peer.is_trusted};
    if (connection->tls.session && !decrypt(connection, &input.bytes))
        return false;
    if (!input.bytes.size)
        return flush(connection);
    if (!connection->session)
        connection->session = grpc_session_create(server->pool, connection);
    input.has_certificate = tls_is_peer_verified(&connection->tls);
    long calls = grpc_session_receive(connection->session, &input);
    if (calls > 0)
        peers_prove(server->peers, &connection->peer);
    if (calls > 0 && calls < CALLS_WORTH_A_WRITE && !server->wire.size) {
        set_due(connection, true);
        return true;
    }
    engine_flush(engine);
    grpc_session_note_answers(connection->session, uv_hrtime());
    return flush(connection) && calls >= 0;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    connection->server->wire.size = 0;
    bool is_shed = !connection->peer.list;
    /* After a reset, what it has sent stays unread: libration has taken those calls elsewhere. */
    if (status < 0 || is_shed || !(events & UV_READABLE ? receive(connection) : flush(connection)))
        close_connection(connection);
}

struct grpc_server *grpc_server_create(uv_loop_t *loop, struct peers *peers)
{
    struct grpc_server *server = must(calloc(1, sizeof *server));
    server->loop = loop;
    server->peers = peers;
    TAILQ_INIT(&server->due);
    server->pool = grpc_pool_create(peers->engine, gateway_methods);
    return server;
}

void grpc_server_free(struct grpc_server *server)
{
    grpc_pool_free(server->pool);
    buffer_free(&server->plain);
    buffer_free(&server->wire);
    free(server);
}

void grpc_server_adopt(struct grpc_server *server, int fd, struct tls_identity *identity)
{
    struct connection *connection = must(calloc(1, sizeof *connection));
    if (uv_poll_init_socket(server->loop, &connection->poll, fd) != 0) {
        close(fd);
        free(connection);
        return;
    }
    connection->poll.data = connection;
    connection->server = server;
    LIST_INSERT_HEAD(&server->connections, connection, link);
    peers_add(server->peers, &connection->peer, fd);
    if (identity)
        tls_open(&connection->tls, identity);
    await(connection, UV_READABLE);
}

bool grpc_server_send_replies(struct grpc_server *server)
{
    uint64_t now_ns = 0;
    for (struct connection *connection; (connection = grpc_pool_next_answered(server->pool));) {
        now_ns = now_ns ? now_ns : uv_hrtime();
        grpc_session_note_answers(connection->session, now_ns);
        set_due(connection, true);
    }
    for (struct connection *connection; (connection = TAILQ_FIRST(&server->due));) {
        set_due(connection, false);
        server->wire.size = 0;
        if (!flush(connection))
            close_connection(connection);
    }
    return grpc_pool_resume(server->pool);
}

void grpc_server_stop(struct grpc_server *server, enum grpc_stop_step step)
{
    for (struct connection *connection = LIST_FIRST(&server->connections), *next; connection;
         connection = next) {
        next = LIST_NEXT(connection, link);
        server->wire.size = 0;
        bool stays = connection->session && step != GRPC_CLOSE;
        if (stays)
            (step == GRPC_ANNOUNCE_STOP ? grpc_session_announce_stop
                                        : grpc_session_stop)(connection->session);
        if (!stays || !flush(connection))
            close_connection(connection);
    }
}

bool grpc_server_is_idle(const struct grpc_server *server)
{
    return LIST_EMPTY(&server->connections);
}
