#include "protocols.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_CALLS 100

struct traffic traffic;

void die(const char *message)
{
    fprintf(stderr, "load: %s\n", message);
    exit(1);
}

#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define HOLDER_BYTES 13

static char *put_holder(char *out)
{
    static uint64_t state = 88172645463325252ULL;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    uint64_t number = (traffic.is_random ? state : traffic.next_holder++) % traffic.holder_count;
    out = PUT(out, "user-");
    for (int i = 7; i >= 0; i--, number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + 8;
}

/* A Call with what a gateway knows of a request. */
#define CALL_BYTES (2 + HOLDER_BYTES + 35UL)

static char *put_call(char *out)
{
    return PUT(put_holder(PUT(out, "\x12\x0D")), "\x42\x0B"
                                                 "203.0.113.7\x4A\x03GET\x52\x0F/v1/items/40213");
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
static char *put_grpc_start(char *out, struct dialogue *dialogue, const char *path,
                            size_t message_size)
{
    bool is_first = dialogue->next_stream == 0;
    if (is_first) {
        out = PUT(out, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        out = PUT(put_frame(out, 6, 4, 0, 0), "\x00\x04\x01\x00\x00\x00");
        dialogue->unacknowledged = 1 << 30;
    }
    if (dialogue->owes_settings_ack)
        out = put_frame(out, 0, 4, 1, 0);
    dialogue->owes_settings_ack = false;
    if (dialogue->unacknowledged > 1 << 24) {
        out = put_u32(put_frame(out, 4, 8, 0, 0), dialogue->unacknowledged);
        dialogue->unacknowledged = 0;
    }
    uint32_t stream = 2 * dialogue->next_stream++ + 1;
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

char *put_cancel(char *out, uint64_t call)
{
    return put_u32(put_frame(out, 4, 3, 0, (uint32_t)(2 * call + 1)), 8);
}

static char *write_unary(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue, "/ration.v1.RateLimiter/Consume", CALL_BYTES);
    return put_call(out);
}

static char *write_batch(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue, "/ration.v1.RateLimiter/ConsumeBatch",
                         BATCH_CALLS * (4 + CALL_BYTES));
    for (int i = 0; i < BATCH_CALLS; i++)
        out = PUT(put_call(PUT(out, "\x0A\x34")), "\x78\x01");
    return out;
}

/* A bad key from each address in turn, written with as many digits each. */
static char *write_strangers(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue, "/ration.v1.RateLimiter/ConsumeBatch", BATCH_CALLS * 23UL);
    for (int i = 0; i < BATCH_CALLS; i++) {
        uint64_t number = traffic.next_holder++ % traffic.holder_count;
        out = PUT(out, "\x0A\x15\x38\x01\x78\x01\x42\x0F");
        out += sprintf(out, "%lu.%lu.%lu.%lu", 128 + number / 1000000, 100 + number / 10000 % 100,
                       100 + number / 100 % 100, 100 + number % 100);
    }
    return out;
}

static char *write_rate_limit(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue,
                         "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
                         19 + HOLDER_BYTES);
    return put_holder(PUT(out, "\x0A\x03"
                               "api\x12\x19\x0A\x17\x0A\x06holder\x12\x0D"));
}

/* Each holder's key is its name. */
static char *write_authorization(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue, "/envoy.service.auth.v3.Authorization/Check",
                         54 + HOLDER_BYTES);
    out = PUT(out, "\x0A\x41\x0A\x0F\x0A\x0D\x0A\x0B\x12\x09"
                   "192.0.2.1\x22\x2E\x12\x2C\x12\x03GET\x22\x09/v1/items");
    return put_holder(PUT(out, "\x1A\x1A\x0A\x09x-api-key\x12\x0D"));
}

/* The same bucket as the policy's, for throttlecrab-server. */
static char *write_throttle(char *out, struct dialogue *dialogue)
{
    out = put_grpc_start(out, dialogue, "/throttlecrab.RateLimiter/Throttle", 11 + HOLDER_BYTES);
    return PUT(put_holder(PUT(out, "\x0A\x0D")), "\x10\x90\x4E\x18\x01\x20\x3C\x28\x01");
}

/* Of a batch, only the first decision is looked at. */
static void check_message(const unsigned char *message)
{
    if (message[0] == 0x0A && message[1] == 0)
        return; /* ext_authz's empty status */
    const unsigned char *decision = message + (message[0] != 0x0A ? 0 : message[1] < 0x80 ? 2 : 3);
    if (decision[0] != 0x08 || (decision[1] > 2 && decision[1] != 4))
        die("an answer is not ALLOWED, RATE_LIMITED or UNAUTHENTICATED");
    traffic.refusals += decision[1] != 1;
}

static size_t read_grpc(struct dialogue *dialogue, const char *bytes, size_t size, uint64_t *call)
{
    const unsigned char *frame = (const unsigned char *)bytes;
    size_t length = size < 9 ? 0 : (size_t)(frame[0] << 16 | frame[1] << 8 | frame[2]);
    if (size < 9 + length)
        return 0;
    if (frame[3] == 7 || (frame[3] == 3 && !traffic.may_fail))
        die("the server reset a stream or the connection");
    uint32_t stream;
    memcpy(&stream, frame + 5, sizeof stream);
    dialogue->owes_settings_ack |= frame[3] == 4 && !(frame[4] & 1);
    dialogue->unacknowledged += frame[3] == 0 ? (uint32_t)length : 0;
    if (frame[3] == 0 && stream != dialogue->data_stream) {
        dialogue->data_stream = stream;
        check_message(frame + 14);
    }
    if (frame[3] == 3) {
        *call = ntohl(stream) / 2;
        dialogue->has_failed = true;
    }
    if (frame[3] == 1 && frame[4] & 1) {
        *call = ntohl(stream) / 2;
        /* A whole response in one frame starts with its status, which is in HPACK's static table.
         */
        dialogue->has_failed = frame[9] == 0x88;
        if (!traffic.may_fail && length > 20)
            die("a call ended with an error");
    }
    return 9 + length;
}

static char *write_throttle_json(char *out, struct dialogue *dialogue)
{
    (void)dialogue;
    out = PUT(out, "POST /throttle HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                   "Content-Type: application/json\r\nContent-Length: 74\r\n\r\n{\"key\":\"");
    return PUT(put_holder(out), "\",\"max_burst\":10000,\"count_per_period\":1,\"period\":60}");
}

static char *write_json(char *out, struct dialogue *dialogue)
{
    (void)dialogue;
    out = PUT(out, "POST /ration.v1.RateLimiter/Consume HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                   "Content-Type: application/json\r\nContent-Length: 85\r\n\r\n{\"holder\":\"");
    return PUT(put_holder(out),
               "\",\"ip\":\"203.0.113.7\",\"method\":\"GET\",\"path\":\"/v1/items/40213\"}");
}

/* Each holder's key is its name. */
static char *write_auth(char *out, struct dialogue *dialogue)
{
    (void)dialogue;
    out = PUT(out, "GET /v1/auth HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Forwarded-Method: GET\r\n"
                   "X-Forwarded-Uri: /v1/items\r\nX-Forwarded-For: 192.0.2.1\r\nX-API-Key: ");
    return PUT(put_holder(out), "\r\n\r\n");
}

static size_t read_http(struct dialogue *dialogue, const char *bytes, size_t size, uint64_t *call)
{
    (void)dialogue;
    const char *end = memmem(bytes, size, "\r\n\r\n", 4);
    const char *length = end ? memmem(bytes, (size_t)(end - bytes), "ength: ", 7) : NULL;
    if (!length)
        return 0;
    size_t total = (size_t)(end + 4 - bytes) + strtoul(length + 7, NULL, 10);
    if (size < total)
        return 0;
    if (memcmp(bytes + 9, "200", 3) != 0 && memcmp(bytes + 9, "429", 3) != 0)
        die("an answer is neither 200 nor 429");
    traffic.refusals += bytes[9] == '4' ||
                        memmem(end, (size_t)(bytes + total - end), "RATE_LIMITED", 12) ||
                        memmem(end, (size_t)(bytes + total - end), "allowed\":f", 10);
    *call = dialogue->answered++;
    return total;
}

/* The same bucket as the policy's: a token a minute, and a burst of 10,000. */
static char *write_script(char *out, struct dialogue *dialogue)
{
    (void)dialogue;
    out = mempcpy(PUT(out, "*6\r\n$7\r\nEVALSHA\r\n$40\r\n"), traffic.script_sha, 40);
    return PUT(put_holder(PUT(out, "\r\n$1\r\n1\r\n$13\r\n")),
               "\r\n$8\r\n60000000\r\n$5\r\n10000\r\n");
}

static size_t read_script(struct dialogue *dialogue, const char *bytes, size_t size, uint64_t *call)
{
    (void)dialogue;
    if (bytes[0] != '*')
        die("the script failed");
    const char *at = bytes;
    for (int line = 0; line < 4; line++, at++) {
        at = memchr(at, '\n', size - (size_t)(at - bytes));
        if (!at)
            return 0;
    }
    traffic.refusals += bytes[5] == '0';
    *call = dialogue->answered++;
    return (size_t)(at - bytes);
}

static const struct protocol protocols[] = {
    {"grpc", write_unary, read_grpc, 1},
    {"batch", write_batch, read_grpc, BATCH_CALLS},
    {"strangers", write_strangers, read_grpc, BATCH_CALLS},
    {"ratelimit", write_rate_limit, read_grpc, 1},
    {"ext_authz", write_authorization, read_grpc, 1},
    {"throttlecrab-grpc", write_throttle, read_grpc, 1},
    {"throttlecrab-json", write_throttle_json, read_http, 1},
    {"json", write_json, read_http, 1},
    {"auth", write_auth, read_http, 1},
    {"valkey", write_script, read_script, 1},
};

const struct protocol *protocol_named(const char *name)
{
    for (size_t i = 0; i < sizeof protocols / sizeof *protocols; i++)
        if (strcmp(name, protocols[i].name) == 0)
            return &protocols[i];
    die("no such protocol");
}
