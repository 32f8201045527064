/* The benchmark's load.
 *
 *     load PROTOCOL PORTS CONNECTIONS DEPTH CALLS HOLDERS FIRST [SCRIPT_SHA] [-r RATE [-c MS]] [-t]
 *
 * The connections are dealt to the PORTS, which commas separate, and each keeps DEPTH calls in
 * flight. With a RATE, calls are instead due evenly, and timed from when they were due. FIRST is
 * "random", or else the holders are named in turn, from that number if it is one. -t is for TLS.
 * With -c, gRPC calls may fail, and are cancelled after MS. Prints one line of JSON. */
#include "protocols.h"

#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define BUFFER_BYTES (1 << 20)
#define REMEMBERED_CALLS 65536
#define MAX_PORTS 8
#define SENT_TOGETHER 7 /* so that the load can outrun the server */
#define SECOND_NS 1000000000

struct connection {
    int fd;
    gnutls_session_t tls;
    size_t port_index;
    struct dialogue dialogue;
    uint64_t sent, answered, oldest;
    uint64_t due_ns[REMEMBERED_CALLS];
    size_t size;
    char received[BUFFER_BYTES];
};

struct sample {
    uint32_t latency_ns;
    uint32_t port_index;
};

static struct {
    const struct protocol *protocol;
    struct connection *connections;
    size_t connection_count, port_count;
    uint64_t cancel_ns, failed;
    uint64_t depth, rate, calls, sent, answered, started_ns;
    bool uses_tls;
    struct sample *samples;
} run;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static void note_end(struct connection *connection, uint64_t call, uint64_t now)
{
    uint64_t *due_ns = &connection->due_ns[call % REMEMBERED_CALLS];
    uint64_t latency_ns = now - *due_ns;
    *due_ns = 0;
    connection->answered++;
    run.samples[run.answered++] =
        (struct sample){latency_ns < UINT32_MAX ? (uint32_t)latency_ns : UINT32_MAX,
                        (uint32_t)connection->port_index};
}

static void send_calls(struct connection *connection, uint64_t count, uint64_t due_ns)
{
    static char buffer[BUFFER_BYTES];
    char *end = buffer;
    for (; run.cancel_ns && connection->oldest < connection->sent; connection->oldest++) {
        uint64_t oldest_ns = connection->due_ns[connection->oldest % REMEMBERED_CALLS];
        if (oldest_ns && oldest_ns + run.cancel_ns > due_ns)
            break;
        if (!oldest_ns)
            continue;
        end = put_cancel(end, connection->oldest);
        note_end(connection, connection->oldest, due_ns);
        run.failed++;
    }
    for (; count > 0 && run.sent < run.calls; count--, run.sent++) {
        connection->due_ns[connection->sent++ % REMEMBERED_CALLS] = due_ns;
        end = run.protocol->write(end, &connection->dialogue);
    }
    for (char *at = buffer; at < end;) {
        ssize_t size = connection->tls ? gnutls_record_send(connection->tls, at, (size_t)(end - at))
                                       : send(connection->fd, at, (size_t)(end - at), 0);
        if (size <= 0)
            die("cannot write");
        at += size;
    }
}

static uint64_t room_of(const struct connection *connection)
{
    return run.depth - (connection->sent - connection->answered);
}

/* Returns how long until the next one is due. */
static uint64_t send_what_is_due(void)
{
    for (uint64_t now = now_ns(); run.sent < run.calls;) {
        uint64_t due_ns = run.started_ns + run.sent * SECOND_NS / run.rate;
        struct connection *connection = &run.connections[run.sent % run.connection_count];
        if (due_ns > now)
            return due_ns - now;
        if (!room_of(connection))
            break;
        send_calls(connection, run.cancel_ns ? SENT_TOGETHER : 1, due_ns);
    }
    return 10ULL * SECOND_NS;
}

static void take_answers(struct connection *connection)
{
    char *room = connection->received + connection->size;
    size_t room_bytes = BUFFER_BYTES - connection->size;
    ssize_t got = connection->tls ? gnutls_record_recv(connection->tls, room, room_bytes)
                                  : recv(connection->fd, room, room_bytes, 0);
    if (got == GNUTLS_E_AGAIN)
        return; /* a session ticket */
    if (got <= 0)
        die("the server closed a connection");
    connection->size += (size_t)got;
    uint64_t now = now_ns();
    size_t at = 0;
    for (size_t size = 1; size && at < connection->size; at += size) {
        uint64_t call = UINT64_MAX;
        size = run.protocol->read(&connection->dialogue, connection->received + at,
                                  connection->size - at, &call);
        if (call == UINT64_MAX || !connection->due_ns[call % REMEMBERED_CALLS])
            continue;
        note_end(connection, call, now);
        run.failed += connection->dialogue.has_failed;
    }
    connection->size -= at;
    memmove(connection->received, connection->received + at, connection->size);
}

static void start_tls(struct connection *connection)
{
    static gnutls_certificate_credentials_t credentials;
    if (!credentials)
        gnutls_certificate_allocate_credentials(&credentials);
    gnutls_init(&connection->tls, GNUTLS_CLIENT);
    gnutls_set_default_priority(connection->tls);
    gnutls_credentials_set(connection->tls, GNUTLS_CRD_CERTIFICATE, credentials);
    gnutls_transport_set_int(connection->tls, connection->fd);
    if (gnutls_handshake(connection->tls) != 0)
        die("the TLS handshake failed");
}

static void connect_all(int epoll, char *port_list)
{
    uint16_t ports[MAX_PORTS] = {0};
    do
        ports[run.port_count++] = (uint16_t)strtoul(port_list, &port_list, 10);
    while (*port_list++ == ',' && run.port_count < MAX_PORTS);
    for (size_t i = 0; i < run.connection_count; i++) {
        struct connection *connection = &run.connections[i];
        connection->port_index = i % run.port_count;
        struct sockaddr_in address = {.sin_family = AF_INET,
                                      .sin_port = htons(ports[connection->port_index]),
                                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
        connection->fd = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (connect(connection->fd, (struct sockaddr *)&address, sizeof address) != 0)
            die("cannot connect");
        if (run.uses_tls)
            start_tls(connection);
        epoll_ctl(epoll, EPOLL_CTL_ADD, connection->fd,
                  &(struct epoll_event){EPOLLIN, {connection}});
    }
}

static void exchange_calls(int epoll)
{
    run.started_ns = now_ns();
    for (size_t i = 0; !run.rate && i < run.connection_count; i++)
        send_calls(&run.connections[i], run.depth, now_ns());
    while (run.answered < run.calls) {
        uint64_t wait_ns = run.rate ? send_what_is_due() : 10ULL * SECOND_NS;
        struct epoll_event events[64];
        struct timespec wait = {(time_t)(wait_ns / SECOND_NS), (long)(wait_ns % SECOND_NS)};
        int ready = epoll_pwait2(epoll, events, 64, &wait, NULL);
        if (ready == 0 && wait.tv_sec == 10)
            die("no answer for ten seconds");
        for (int i = 0; i < ready; i++) {
            struct connection *connection = events[i].data.ptr;
            take_answers(connection);
            if (!run.rate)
                send_calls(connection, room_of(connection), now_ns());
        }
    }
}

static int compare(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    return (a->latency_ns > b->latency_ns) - (a->latency_ns < b->latency_ns);
}

/* Of the port that fares worst. */
static uint32_t worst_p99_ns(void)
{
    uint64_t slow_counts[MAX_PORTS] = {0};
    size_t i = run.calls - 1;
    while (i > 0 && ++slow_counts[run.samples[i].port_index] <= run.calls / run.port_count / 100)
        i--;
    return run.samples[i].latency_ns;
}

int main(int argc, char **argv)
{
    for (int flag; (flag = getopt(argc, argv, "r:c:t")) != -1;) {
        run.uses_tls |= flag == 't';
        run.cancel_ns = flag == 'c' ? strtoul(optarg, NULL, 10) * 1000000 : run.cancel_ns;
        run.rate = flag == 'r' ? strtoul(optarg, NULL, 10) : run.rate;
    }
    char **words = argv + optind;
    if (argc - optind < 7)
        die("see the top of load.c for its usage");
    run.protocol = protocol_named(words[0]);
    run.connection_count = strtoul(words[2], NULL, 10);
    run.depth = strtoul(words[3], NULL, 10);
    run.calls = strtoul(words[4], NULL, 10);
    traffic = (struct traffic){strtoul(words[5], NULL, 10), strtoul(words[6], NULL, 10),
                               strcmp(words[6], "random") == 0, words[7]};
    traffic.may_fail = run.cancel_ns;
    run.samples =
        memset(malloc(run.calls * sizeof *run.samples), 1, run.calls * sizeof *run.samples);
    run.connections = calloc(run.connection_count, sizeof *run.connections);
    prctl(PR_SET_TIMERSLACK, 1UL);

    int epoll = epoll_create1(0);
    connect_all(epoll, words[1]);
    exchange_calls(epoll);
    double seconds = (double)(now_ns() - run.started_ns) / SECOND_NS;

    qsort(run.samples, run.calls, sizeof *run.samples, compare);
    printf("{\"decisions\":%lu,\"refusals\":%lu,\"seconds\":%f,\"p50_ns\":%u,\"p99_ns\":%u,"
           "\"p999_ns\":%u,\"max_ns\":%u,\"worst_port_p99_ns\":%u}\n",
           (run.calls - run.failed) * run.protocol->decisions, traffic.refusals, seconds,
           run.samples[run.calls / 2].latency_ns, run.samples[run.calls * 99 / 100].latency_ns,
           run.samples[run.calls * 999 / 1000].latency_ns, run.samples[run.calls - 1].latency_ns,
           worst_p99_ns());
    return 0;
}
