#include "resolver.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct lookup {
    atomic_int owners;
    atomic_bool is_done;
    int fd;
    char *host;
    char *port;
    struct addrinfo *addresses;
};

static void free_lookup(struct lookup *lookup)
{
    if (lookup->addresses)
        freeaddrinfo(lookup->addresses);
    if (lookup->fd >= 0)
        close(lookup->fd);
    free(lookup->host);
    free(lookup->port);
    free(lookup);
}

void ration_lookup_abandon(struct lookup *lookup)
{
    if (lookup && --lookup->owners == 0)
        free_lookup(lookup);
}

static void *look_up(void *context)
{
    struct lookup *lookup = context;
    if (getaddrinfo(lookup->host, lookup->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                    &lookup->addresses) != 0)
        lookup->addresses = NULL;
    lookup->is_done = true;
    eventfd_write(lookup->fd, 1);
    ration_lookup_abandon(lookup);
    return NULL;
}

/* With every signal blocked, so that none of the program's goes astray. */
static bool start_thread(struct lookup *lookup)
{
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pthread_t thread;
    bool is_started = pthread_create(&thread, NULL, look_up, lookup) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (is_started)
        pthread_detach(thread);
    return is_started;
}

struct lookup *ration_lookup_start(const char *host, const char *port)
{
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){2, false, eventfd(0, EFD_CLOEXEC), strdup(host), strdup(port), NULL};
    if (lookup->fd >= 0 && lookup->host && lookup->port && start_thread(lookup))
        return lookup;
    free_lookup(lookup);
    return NULL;
}

int ration_lookup_fd(const struct lookup *lookup)
{
    return lookup->fd;
}

bool ration_lookup_take(struct lookup *lookup, struct addrinfo **addresses)
{
    if (!lookup->is_done)
        return false;
    *addresses = lookup->addresses;
    lookup->addresses = NULL;
    return true;
}
