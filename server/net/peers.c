#include "net/peers.h"

#include "base/bounds.h"
#include "base/log.h"

#include <sys/socket.h>

void peers_init(struct peers *peers, struct engine *engine)
{
    *peers = (struct peers){.engine = engine};
    TAILQ_INIT(&peers->unproven);
    TAILQ_INIT(&peers->proven);
}

static void move(struct peers *peers, struct peer *peer, struct peer_list *list)
{
    if (peer->list == &peers->unproven)
        peers->engine->service->unproven_count--;
    if (list == &peers->unproven)
        peers->engine->service->unproven_count++;
    if (peer->list)
        TAILQ_REMOVE(peer->list, peer, link);
    if (list)
        TAILQ_INSERT_TAIL(list, peer, link);
    peer->list = list;
}

static void forget(struct peers *peers, struct peer *peer)
{
    move(peers, peer, NULL);
    peers->held_bytes -= peer->held_bytes;
    peer->held_bytes = 0;
}

static bool is_trusted(const struct service *service, int fd)
{
    struct sockaddr_in6 peer = {0};
    char name[INET6_ADDRSTRLEN];
    struct address address;
    return service->trusted_peers.count &&
           getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
           uv_ip_name((struct sockaddr *)&peer, name, sizeof name) == 0 &&
           address_parse(text_of(name), &address) &&
           address_is_in(&address, &service->trusted_peers);
}

void peers_add(struct peers *peers, struct peer *peer, int fd)
{
    *peer = (struct peer){.fd = fd};
    move(peers, peer, &peers->unproven);
    peers->engine->service->connection_count++;
    peer->is_trusted = is_trusted(peers->engine->service, fd);
}

void peers_remove(struct peers *peers, struct peer *peer)
{
    forget(peers, peer);
    peers->engine->service->connection_count--;
}

void peers_prove(struct peers *peers, struct peer *peer)
{
    if (peer->list)
        move(peers, peer, &peers->proven);
}

static void shed(struct peers *peers, struct peer *peer)
{
    forget(peers, peer);
    shutdown(peer->fd, SHUT_RDWR);
    tally_event(&peers->engine->tally, EVENT_CONNECTION_SHED);
}

/* Those that never showed a right to be here go first, once they hold more than a little. */
static struct peer *greediest(const struct peers *peers, struct peer *so_far)
{
    struct peer *unproven = NULL;
    size_t unproven_bytes = 0;
    for (struct peer *peer = TAILQ_FIRST(&peers->unproven); peer; peer = TAILQ_NEXT(peer, link)) {
        unproven_bytes += peer->held_bytes;
        unproven = !unproven || peer->held_bytes > unproven->held_bytes ? peer : unproven;
    }
    if (unproven_bytes > MAX_BUFFERED_BYTES / 8)
        return unproven;
    for (struct peer *peer = TAILQ_FIRST(&peers->proven); peer; peer = TAILQ_NEXT(peer, link))
        so_far = peer->held_bytes > so_far->held_bytes ? peer : so_far;
    return so_far;
}

void peers_hold(struct peers *peers, struct peer *peer, size_t held_bytes)
{
    if (!peer->list)
        return;
    peers->held_bytes += held_bytes - peer->held_bytes;
    peer->held_bytes = held_bytes;
    while (peers->held_bytes > MAX_BUFFERED_BYTES) {
        struct peer *victim = greediest(peers, peer);
        log_warning(
            "closed a connection that held %zu bytes of unfinished requests and unread replies",
            victim->held_bytes);
        shed(peers, victim);
    }
}

void peers_shed_idlest(struct peers *peers)
{
    struct peer *victim =
        TAILQ_FIRST(TAILQ_EMPTY(&peers->unproven) ? &peers->proven : &peers->unproven);
    /* If another worker has a better one, it will be asked in its turn. */
    if (!victim || (TAILQ_EMPTY(&peers->unproven) && peers->engine->service->unproven_count))
        return;
    log_warning(
        "out of file descriptors, so closed the idlest connection; raise the limit on open files");
    shed(peers, victim);
}
