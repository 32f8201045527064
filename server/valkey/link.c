#include "valkey/link.h"

#include "base/address.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "base/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)

struct link {
    const struct valkey_target *target;
    const char *host;
    uint16_t port;
    unsigned attempt;
    struct link_events events;

    uv_getaddrinfo_t lookup;
    uv_poll_t poll;
    int fd; /* -1 until the host is looked up */
    int awaited;
    bool is_looking_up;
    bool is_connected;
    bool is_closed;

    struct tls tls;
    redisReader *reader;
    struct buffer output;
    struct buffer encrypted;
    struct buffer decrypted;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void free_link(struct link *link)
{
    tls_close(&link->tls);
    redisReaderFree(link->reader);
    buffer_free(&link->output);
    buffer_free(&link->encrypted);
    buffer_free(&link->decrypted);
    free(link);
}

static void on_closed(uv_handle_t *poll)
{
    free_link(poll->data);
}

void link_close(struct link *link)
{
    link->is_closed = true;
    if (link->is_looking_up) {
        uv_cancel((uv_req_t *)&link->lookup);
    } else if (link->fd < 0) {
        free_link(link);
    } else {
        uv_close((uv_handle_t *)&link->poll, on_closed);
        close(link->fd);
    }
}

static void fail(struct link *link, const char *cause)
{
    link->events.on_failure(link->events.context, cause);
}

static void await(struct link *link, int events)
{
    if (link->awaited != events)
        uv_poll_start(&link->poll, events, on_ready);
    link->awaited = events;
}

struct buffer *link_output(struct link *link)
{
    return &link->output;
}

/* An error shows on the next poll. */
void link_flush(struct link *link)
{
    if (!link->is_connected)
        return;
    if (link->tls.is_established) {
        tls_encrypt(&link->tls, buffer_text(&link->output), &link->encrypted);
        link->output.size = 0;
    }
    struct buffer *unsent = link->tls.session ? &link->encrypted : &link->output;
    socket_send(link->fd, unsent);
    await(link, UV_READABLE | (unsent->size ? UV_WRITABLE : 0));
}

static void take_bytes(struct link *link, struct text bytes)
{
    if (link->tls.session) {
        link->decrypted.size = 0;
        if (!tls_decrypt(&link->tls, bytes, &link->decrypted, &link->encrypted)) {
            fail(link, link->tls.problem);
            return;
        }
        bytes = buffer_text(&link->decrypted);
    }
    redisReaderFeed(link->reader, bytes.data, bytes.size);
    for (void *reply; !link->is_closed;) {
        if (redisReaderGetReply(link->reader, &reply) != REDIS_OK)
            fail(link, "what answers there is not Valkey or Redis");
        else if (reply)
            link->events.on_reply(link->events.context, reply);
        else
            return;
    }
}

void link_read(struct link *link)
{
    char bytes[READ_BYTES];
    for (ssize_t size = sizeof bytes;
         link->is_connected && !link->is_closed && size == sizeof bytes;) {
        size = recv(link->fd, bytes, sizeof bytes, 0);
        if (size > 0)
            take_bytes(link, (struct text){bytes, (size_t)size});
        else if (size == 0)
            fail(link, "it closed the connection");
        else if (errno != EAGAIN && errno != EINTR)
            fail(link, strerror(errno));
    }
}

static void start_tls(struct link *link)
{
    /* Cluster nodes often announce bare addresses, under a certificate for those or for the
     * cluster's name. */
    struct address address;
    bool is_bare = address_parse(text_of(link->host), &address);
    tls_connect(&link->tls, link->target->identity, is_bare ? link->target->host : link->host,
                link->host);
    take_bytes(link, TEXT(""));
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct link *link = poll->data;
    if (link->is_connected) {
        if (status < 0 || events & UV_READABLE)
            link_read(link);
    } else if (status == 0) {
        link->is_connected = true;
        if (link->target->uses_tls)
            start_tls(link);
    }
    if (link->is_closed)
        return;
    int error = 0;
    if (status == 0)
        link_flush(link);
    else if (getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0)
        fail(link, strerror(error ? error : ECONNRESET));
}

static void connect_to(struct link *link, const struct addrinfo *found)
{
    unsigned count = 1;
    for (const struct addrinfo *each = found; each->ai_next; each = each->ai_next)
        count++;
    for (unsigned i = link->attempt % count; i > 0; i--)
        found = found->ai_next;
    struct sockaddr_in6 address; /* the port is in the same place for IPv4 */
    memcpy(&address, found->ai_addr, MIN(found->ai_addrlen, sizeof address));
    address.sin6_port = htons(link->port);

    int fd = socket_create(found->ai_family);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&address, found->ai_addrlen) != 0 &&
                   errno != EINPROGRESS)) {
        int error = errno;
        close(fd);
        fail(link, strerror(error));
        return;
    }
    link->fd = fd;
    uv_poll_init_socket(link->lookup.loop, &link->poll, fd);
    link->poll.data = link;
    await(link, UV_WRITABLE);
}

static void on_looked_up(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    struct link *link = lookup->data;
    link->is_looking_up = false;
    if (link->is_closed)
        free_link(link);
    else if (status < 0)
        fail(link, "its name cannot be looked up");
    else
        connect_to(link, found);
    uv_freeaddrinfo(found);
}

struct link *link_open(uv_loop_t *loop, const struct valkey_target *target, const char *host,
                       uint16_t port, unsigned attempt, struct link_events events)
{
    struct link *link = must(malloc(sizeof *link));
    *link = (struct link){target,   host,
                          port,     attempt,
                          events,   .lookup = {.data = link},
                          .fd = -1, .reader = must(redisReaderCreate())};
    link->reader->maxbuf = 0; /* replies are often large, so it keeps its buffer */
    /* A name that libuv turns down leaves the link silent, and so it times out. */
    link->is_looking_up = uv_getaddrinfo(loop, &link->lookup, on_looked_up, host, NULL,
                                         &(struct addrinfo){.ai_socktype = SOCK_STREAM}) == 0;
    return link;
}
