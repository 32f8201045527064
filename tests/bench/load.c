/* The benchmark's load: closed loops of calls over gRPC, HTTP/1.1 or Valkey's protocol. It writes
 * the protocols by hand so that it is never the slower side, and checks the answers.
 *
 *     load PROTOCOL PORT CONNECTIONS DEPTH CALLS HOLDERS FIRST [SCRIPT_SHA]
 *
 * FIRST is "random", or else the holders are named in turn, from that number if it is one.
 * Prints one line of JSON. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define BUFFER_BYTES (1 << 20)
#define MAX_DEPTH 256
#define BATCH_CALLS 100

struct connection {
    int fd;
    uint32_t next_stream;
    uint32_t unacknowledged;
    char data_stream[4]; /* of the last DATA frame, since a reply may take several */
    uint64_t sent, answered;
    uint64_t sent_at_ns[MAX_DEPTH];
    size_t size;
    char received[BUFFER_BYTES];
};

struct protocol {
    const char *name;
    char *(*write)(char *out, struct connection *connection);
    /* Returns the size of the first whole message, or 0, and says whether it ends a call. */
    size_t (*read)(struct connection *connection, const char *bytes, size_t size, bool *ends_call);
    unsigned decisions;
};

static uint64_t holder_count, next_holder, refusals;
static bool is_random;
static const char *script_sha;

static void die(const char *message)
{
    fprintf(stderr, "load: %s\n", message);
    exit(1);
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define HOLDER_BYTES 13

static char *put_holder(char *out)
{
    static uint64_t state = 88172645463325252ULL;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    uint64_t number = (is_random ? state : next_holder++) % holder_count;
    out = PUT(out, "user-");
    for (int i = 7; i >= 0; i--, number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + 8;
}

static char *put_u32(char *out, uint32_t number)
{
    return mempcpy(out, &(uint32_t){htonl(number)}, 4);
}

static char *put_frame(char *out, size_t size, int type, int flags, uint32_t stream)
{
    out = put_u32(out, (uint32_t)size << 8 | (uint32_t)type);
    *out++ = (char)flags;
    return put_u32(out, stream);
}

static char *put_indexed_header(char *out, const char *name, const char *value)
{
    *out++ = 0x40;
    *out++ = (char)strlen(name);
    out = mempcpy(out, name, strlen(name));
    *out++ = (char)strlen(value);
    return mempcpy(out, value, strlen(value));
}

/* The headers of a usual gRPC client, which HPACK sends in full only once. */
static char *put_grpc_start(char *out, struct connection *connection, const char *path,
                            size_t message_size)
{
    bool is_first = connection->next_stream == 0;
    if (is_first) {
        out = PUT(out, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        out = PUT(put_frame(out, 6, 4, 0, 0), "\x00\x04\x01\x00\x00\x00");
        connection->unacknowledged = 1 << 30;
    }
    if (connection->unacknowledged > 1 << 24) {
        out = put_u32(put_frame(out, 4, 8, 0, 0), connection->unacknowledged);
        connection->unacknowledged = 0;
    }
    uint32_t stream = 2 * connection->next_stream++ + 1;
    char *end = PUT(out + 9, "\x83\x86");
    if (is_first) {
        end = put_indexed_header(end, ":path", path);
        end = put_indexed_header(end, ":authority", "127.0.0.1");
        end = put_indexed_header(end, "content-type", "application/grpc");
        end = put_indexed_header(end, "te", "trailers");
        end = put_indexed_header(end, "user-agent", "ration-bench/1");
    } else {
        end = PUT(end, "\xC2\xC1\xC0\xBF\xBE");
    }
    put_frame(out, (size_t)(end - out - 9), 1, 4, stream);
    out = put_frame(end, 5 + message_size, 0, 1, stream);
    *out++ = 0;
    return put_u32(out, (uint32_t)message_size);
}

static char *write_unary(char *out, struct connection *connection)
{
    out = put_grpc_start(out, connection, "/ration.v1.RateLimiter/Consume", 2 + HOLDER_BYTES);
    return put_holder(PUT(out, "\x12\x0D"));
}

static char *write_batch(char *out, struct connection *connection)
{
    out = put_grpc_start(out, connection, "/ration.v1.RateLimiter/ConsumeBatch",
                         BATCH_CALLS * (6UL + HOLDER_BYTES));
    for (int i = 0; i < BATCH_CALLS; i++)
        out = PUT(put_holder(PUT(out, "\x0A\x11\x12\x0D")), "\x78\x01");
    return out;
}

/* A bad key from each address in turn, written with as many digits each. */
static char *write_strangers(char *out, struct connection *connection)
{
    out =
        put_grpc_start(out, connection, "/ration.v1.RateLimiter/ConsumeBatch", BATCH_CALLS * 23UL);
    for (int i = 0; i < BATCH_CALLS; i++) {
        uint64_t number = next_holder++ % holder_count;
        out = PUT(out, "\x0A\x15\x38\x01\x78\x01\x42\x0F");
        out += sprintf(out, "%lu.%lu.%lu.%lu", 128 + number / 1000000, 100 + number / 10000 % 100,
                       100 + number / 100 % 100, 100 + number % 100);
    }
    return out;
}

static size_t read_grpc(struct connection *connection, const char *bytes, size_t size,
                        bool *ends_call)
{
    const unsigned char *frame = (const unsigned char *)bytes;
    size_t length = size < 9 ? 0 : (size_t)(frame[0] << 16 | frame[1] << 8 | frame[2]);
    if (size < 9 + length)
        return 0;
    if (frame[3] == 3 || frame[3] == 7)
        die("the server reset a stream or the connection");
    if (frame[3] == 4 && !(frame[4] & 1) && write(connection->fd, "\0\0\0\x04\x01\0\0\0\0", 9) != 9)
        die("cannot acknowledge the settings");
    connection->unacknowledged += frame[3] == 0 ? (uint32_t)length : 0;
    if (frame[3] == 0 && memcmp(frame + 5, connection->data_stream, 4) != 0) {
        memcpy(connection->data_stream, frame + 5, 4);
        const unsigned char *decision = frame + 14 +
                                        (frame[14] != 0x0A  ? 0
                                         : frame[15] < 0x80 ? 2
                                                            : 3);
        if (decision[0] != 0x08 || (decision[1] > 2 && decision[1] != 4))
            die("an answer is not ALLOWED, RATE_LIMITED or UNAUTHENTICATED");
        refusals += decision[1] != 1; /* of a batch, only the first is looked at */
    }
    *ends_call = frame[3] == 1 && frame[4] & 1;
    if (*ends_call && length > 20)
        die("a call ended with an error");
    return 9 + length;
}

static char *write_json(char *out, struct connection *connection)
{
    (void)connection;
    out = PUT(out, "POST /ration.v1.RateLimiter/Consume HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                   "Content-Type: application/json\r\nContent-Length: 26\r\n\r\n{\"holder\":\"");
    return PUT(put_holder(out), "\"}");
}

/* Each holder's key is its name. */
static char *write_auth(char *out, struct connection *connection)
{
    (void)connection;
    out = PUT(out, "GET /v1/auth HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Forwarded-Method: GET\r\n"
                   "X-Forwarded-Uri: /v1/items\r\nX-Forwarded-For: 192.0.2.1\r\nX-API-Key: ");
    return PUT(put_holder(out), "\r\n\r\n");
}

static size_t read_http(struct connection *connection, const char *bytes, size_t size,
                        bool *ends_call)
{
    (void)connection;
    const char *end = memmem(bytes, size, "\r\n\r\n", 4);
    const char *length = end ? memmem(bytes, (size_t)(end - bytes), "Content-Length: ", 16) : NULL;
    if (!length)
        return 0;
    size_t total = (size_t)(end + 4 - bytes) + strtoul(length + 16, NULL, 10);
    if (size < total)
        return 0;
    if (memcmp(bytes + 9, "200", 3) != 0 && memcmp(bytes + 9, "429", 3) != 0)
        die("an answer is neither 200 nor 429");
    refusals += bytes[9] == '4' || memmem(end, (size_t)(bytes + total - end), "RATE_LIMITED", 12);
    *ends_call = true;
    return total;
}

/* The same bucket as the policy's: a token a minute, and a burst of 10,000. */
static char *write_script(char *out, struct connection *connection)
{
    (void)connection;
    out = mempcpy(PUT(out, "*6\r\n$7\r\nEVALSHA\r\n$40\r\n"), script_sha, 40);
    return PUT(put_holder(PUT(out, "\r\n$1\r\n1\r\n$13\r\n")),
               "\r\n$8\r\n60000000\r\n$5\r\n10000\r\n");
}

static size_t read_script(struct connection *connection, const char *bytes, size_t size,
                          bool *ends_call)
{
    (void)connection;
    if (bytes[0] != '*')
        die("the script failed");
    const char *at = bytes;
    for (int line = 0; line < 4; line++, at++) {
        at = memchr(at, '\n', size - (size_t)(at - bytes));
        if (!at)
            return 0;
    }
    refusals += bytes[5] == '0';
    *ends_call = true;
    return (size_t)(at - bytes);
}

static const struct protocol protocols[] = {
    {"grpc", write_unary, read_grpc, 1},
    {"batch", write_batch, read_grpc, BATCH_CALLS},
    {"strangers", write_strangers, read_grpc, BATCH_CALLS},
    {"json", write_json, read_http, 1},
    {"auth", write_auth, read_http, 1},
    {"valkey", write_script, read_script, 1},
};

struct run {
    const struct protocol *protocol;
    uint64_t depth, calls, sent, answered;
    uint32_t *latencies_ns;
};

static void top_up(struct run *run, struct connection *connection)
{
    static char buffer[BUFFER_BYTES];
    char *end = buffer;
    uint64_t now = now_ns();
    for (; run->sent < run->calls && connection->sent - connection->answered < run->depth;
         run->sent++) {
        connection->sent_at_ns[connection->sent++ % MAX_DEPTH] = now;
        end = run->protocol->write(end, connection);
    }
    if (end > buffer && write(connection->fd, buffer, (size_t)(end - buffer)) != end - buffer)
        die("cannot write");
}

static void take_answers(struct run *run, struct connection *connection)
{
    ssize_t got = read(connection->fd, connection->received + connection->size,
                       BUFFER_BYTES - connection->size);
    if (got <= 0)
        die("the server closed a connection");
    connection->size += (size_t)got;
    uint64_t now = now_ns();
    size_t at = 0;
    for (size_t size = 1; size && at < connection->size; at += size) {
        bool ends_call = false;
        size = run->protocol->read(connection, connection->received + at, connection->size - at,
                                   &ends_call);
        if (ends_call)
            run->latencies_ns[run->answered++] =
                (uint32_t)(now - connection->sent_at_ns[connection->answered++ % MAX_DEPTH]);
    }
    connection->size -= at;
    memmove(connection->received, connection->received + at, connection->size);
}

static void add_connection(int epoll, struct connection *connection, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    connection->fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(connection->fd, (struct sockaddr *)&address, sizeof address) != 0)
        die("cannot connect");
    epoll_ctl(epoll, EPOLL_CTL_ADD, connection->fd, &(struct epoll_event){EPOLLIN, {connection}});
}

static int compare(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

int main(int argc, char **argv)
{
    struct run run = {0};
    for (size_t i = 0; argc > 7 && i < sizeof protocols / sizeof *protocols; i++)
        if (strcmp(argv[1], protocols[i].name) == 0)
            run.protocol = &protocols[i];
    if (!run.protocol)
        die("see the top of load.c for its usage");
    size_t count = strtoul(argv[3], NULL, 10);
    run.depth = strtoul(argv[4], NULL, 10);
    run.calls = strtoul(argv[5], NULL, 10);
    holder_count = strtoul(argv[6], NULL, 10);
    is_random = strcmp(argv[7], "random") == 0;
    next_holder = strtoul(argv[7], NULL, 10);
    script_sha = argc > 8 ? argv[8] : "";
    run.latencies_ns = malloc(run.calls * sizeof *run.latencies_ns);
    struct connection *connections = calloc(count, sizeof *connections);

    int epoll = epoll_create1(0);
    for (size_t i = 0; i < count; i++)
        add_connection(epoll, &connections[i], (uint16_t)strtoul(argv[2], NULL, 10));
    uint64_t started_ns = now_ns();
    for (size_t i = 0; i < count; i++)
        top_up(&run, &connections[i]);
    while (run.answered < run.calls) {
        struct epoll_event events[64];
        int ready = epoll_wait(epoll, events, 64, 10000);
        if (ready <= 0)
            die("no answer for ten seconds");
        for (int i = 0; i < ready; i++) {
            take_answers(&run, events[i].data.ptr);
            top_up(&run, events[i].data.ptr);
        }
    }
    double seconds = (double)(now_ns() - started_ns) / 1e9;

    qsort(run.latencies_ns, run.calls, sizeof *run.latencies_ns, compare);
    printf("{\"decisions\":%lu,\"refusals\":%lu,\"seconds\":%f,\"p50_ns\":%u,\"p99_ns\":%u,\"p999_"
           "ns\":%u}\n",
           run.calls * run.protocol->decisions, refusals, seconds, run.latencies_ns[run.calls / 2],
           run.latencies_ns[run.calls * 99 / 100], run.latencies_ns[run.calls * 999 / 1000]);
    free(run.latencies_ns);
    free(connections);
    return 0;
}
