/* One descriptor for an event loop: an epoll set of the connection, a timer and a signal. */
#include "client.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct readiness {
    int epoll;
    int timer;
    int signal;
    bool is_signalled;
    uint64_t timer_ms; /* UINT64_MAX if it is not set */
    struct pollfd watched;
    bool is_watching_greeted;
};

void ration_readiness_free(struct readiness *readiness)
{
    if (!readiness)
        return;
    close(readiness->epoll);
    close(readiness->timer);
    close(readiness->signal);
    free(readiness);
}

static bool watch(const struct readiness *readiness, int fd, short events)
{
    struct epoll_event event = {.events = (events & POLLIN ? EPOLLIN : 0U) |
                                          (events & POLLOUT ? EPOLLOUT : 0U)};
    return epoll_ctl(readiness->epoll, EPOLL_CTL_MOD, fd, &event) == 0 ||
           epoll_ctl(readiness->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

int ration_fd(ration_client *client)
{
    if (client->readiness)
        return client->readiness->epoll;
    struct readiness *readiness = malloc(sizeof *readiness);
    if (!readiness)
        return -1;
    *readiness = (struct readiness){
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
        .signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .timer_ms = UINT64_MAX,
        .watched = {.fd = -1},
    };
    if (!watch(readiness, readiness->timer, POLLIN) ||
        !watch(readiness, readiness->signal, POLLIN)) {
        ration_readiness_free(readiness);
        return -1;
    }
    client->readiness = readiness;
    ration_readiness_update(client);
    return readiness->epoll;
}

void ration_readiness_signal(ration_client *client)
{
    struct readiness *readiness = client->readiness;
    if (!readiness->is_signalled)
        readiness->is_signalled = eventfd_write(readiness->signal, 1) == 0;
}

void ration_readiness_update(ration_client *client)
{
    struct readiness *readiness = client->readiness;
    if (!readiness)
        return;
    uint64_t until_ms;
    struct pollfd wanted = ration_engine_wait(client, &until_ms);
    /* While it connects, a new socket may have the number of a closed one. */
    bool is_greeted = client->is_open && client->channel.is_greeted;
    if (wanted.fd >= 0 && (!is_greeted || !readiness->is_watching_greeted ||
                           wanted.events != readiness->watched.events))
        watch(readiness, wanted.fd, wanted.events);
    readiness->watched = wanted;
    readiness->is_watching_greeted = is_greeted;

    /* A timer that is too early only costs a turn, which is cheaper than setting it for each call.
     */
    if (until_ms < readiness->timer_ms || readiness->timer_ms <= ration_now_ms()) {
        struct itimerspec time = {0};
        if (until_ms != UINT64_MAX)
            time.it_value =
                (struct timespec){(time_t)(until_ms / 1000), (long)(until_ms % 1000) * 1000000};
        timerfd_settime(readiness->timer, TFD_TIMER_ABSTIME, &time, NULL);
        readiness->timer_ms = until_ms;
    }
}

void ration_process(ration_client *client)
{
    struct readiness *readiness = client->readiness;
    if (readiness && readiness->is_signalled) {
        eventfd_read(readiness->signal, &(eventfd_t){0});
        readiness->is_signalled = false;
    }
    ration_engine_advance(client, true);
    ration_readiness_update(client);
}
