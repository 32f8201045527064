#include "net/network.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* Kept back from connections: for files, for each worker's loop, and for the connections that are
 * accepted while others are still being shed. */
#define RESERVED_DESCRIPTORS 40
#define DESCRIPTORS_PER_WORKER 6
#define OVERLAP_CONNECTIONS 8
#define ACCEPTS_PER_TURN 64

const char *const port_names[PORT_COUNT] = {"http", "grpc", "admin"};

static size_t connections_allowed(size_t worker_count, const struct store *store)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    size_t reserved = RESERVED_DESCRIPTORS + OVERLAP_CONNECTIONS + store->own_descriptors +
                      (DESCRIPTORS_PER_WORKER + store->descriptors_per_session) * worker_count;
    return MIN(MAX(files.rlim_cur, reserved + 1) - reserved, MAX_CONNECTIONS);
}

const char *network_format_addresses(const struct network *network, struct arena *arena,
                                     enum port port)
{
    struct buffer out = {.arena = arena};
    for (size_t i = 0; i < network->listeners.count; i++)
        if (network->listeners.items[i].port == port)
            buffer_printf(&out, "%s%s", out.size ? "," : "",
                          endpoint_format(arena, &network->listeners.items[i].endpoint));
    return buffer_string(&out);
}

static bool start_listeners(struct network *network)
{
    for (size_t i = 0; i < network->listeners.count; i++) {
        struct listener *listener = &network->listeners.items[i];
        listener->fd = endpoint_listen(&listener->endpoint);
        if (listener->fd >= 0)
            continue;
        struct arena arena = {0};
        const char *cause = strerror(errno);
        log_error("cannot listen on %s: %s; choose another address with --%s",
                  endpoint_format(&arena, &listener->endpoint), cause, port_names[listener->port]);
        arena_free(&arena);
        return false;
    }
    return true;
}

bool network_start(struct network *network)
{
    struct service *service = network->service;
    size_t count = network->thread_count + 1;
    network->max_connections = connections_allowed(count, service->store);
    network->workers = (struct worker **)must(calloc(count, sizeof(struct worker *)));
    if (!start_listeners(network))
        return false;
    while (network->worker_count < count) {
        struct worker *worker = worker_start(service, &network->identity,
                                             network->worker_count == network->thread_count);
        if (!worker) {
            log_error("cannot start a worker thread: %s", strerror(errno));
            return false;
        }
        network->workers[network->worker_count++] = worker;
    }
    return true;
}

/* In turn, since SO_REUSEPORT spreads a few long gRPC connections badly. False if there is no room
 * for more just now. */
static bool deal_connections(struct network *network, const struct listener *listener)
{
    enum port port = listener->port;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        size_t open_count = network->service->connection_count;
        if (open_count >= network->max_connections + OVERLAP_CONNECTIONS)
            return false;
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return errno == EAGAIN || errno == ECONNABORTED;
        size_t index = port == PORT_ADMIN ? network->thread_count
                                          : network->dealt[port]++ % network->thread_count;
        worker_deal(network->workers[index],
                    (struct arrival){fd, port, open_count >= network->max_connections});
    }
    return true;
}

/* The worker that got the last connection may have had none to shed. */
static void make_room(struct network *network)
{
    poll(NULL, 0, 1);
    if (network->service->connection_count >= network->max_connections + OVERLAP_CONNECTIONS)
        worker_deal(network->workers[network->next_to_shed++ % network->worker_count],
                    (struct arrival){.fd = -1, .must_make_room = true});
}

void network_accept_until(struct network *network, int fd)
{
    size_t count = network->listeners.count;
    struct pollfd *watched = must(calloc(count + 1, sizeof *watched));
    for (size_t i = 0; i <= count; i++)
        watched[i] = (struct pollfd){i < count ? network->listeners.items[i].fd : fd, POLLIN, 0};
    while (!watched[count].revents) {
        poll(watched, count + 1, -1);
        for (size_t i = 0; i < count; i++)
            if (watched[i].revents && !deal_connections(network, &network->listeners.items[i]))
                make_room(network);
    }
    free(watched);
}

void network_stop(struct network *network)
{
    network->service->is_stopping = true;
    for (size_t i = 0; i < network->listeners.count; i++)
        if (network->listeners.items[i].fd >= 0)
            endpoint_close(&network->listeners.items[i].endpoint, network->listeners.items[i].fd);
    for (size_t i = 0; i < network->worker_count; i++)
        worker_begin_stop(network->workers[i]);
    for (size_t i = 0; i < network->worker_count; i++)
        worker_join(network->workers[i]);
    for (size_t i = 0; i < network->worker_count; i++)
        worker_free(network->workers[i]);
    free((void *)network->workers);
    free((void *)network->service->engines);
}
