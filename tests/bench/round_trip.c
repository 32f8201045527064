/* Times the clients: libration's blocking calls, or DEPTH at a time for each of CLIENTS from one
 * event loop; or hiredis running the yardstick, one call at a time. From the loop, a call that gets
 * a receipt is then settled.
 *
 *     round_trip PORT|unix:PATH CALLS HOLDERS DEPTH CLIENTS [SCRIPT_SHA]
 */
#include <ration.h>

#include <hiredis/hiredis.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_CLIENTS 64

struct gateway {
    ration_client *client;
    long in_flight;
};

static long holders, allowed, unfinished;

static const char *next_holder(void)
{
    static char name[] = "user-00000000";
    long number = random() % holders;
    for (char *digit = name + sizeof name - 2; *digit != '-'; digit--, number /= 10)
        *digit = (char)('0' + number % 10);
    return name;
}

static const struct ration_call *next_call(void)
{
    static struct ration_call call = {
        .ip = "203.0.113.7", .method = "GET", .path = "/v1/items/40213"};
    call.holder = next_holder();
    return &call;
}

static bool ask_ration(ration_client *client)
{
    struct ration_decision decision;
    ration_consume(client, next_call(), &decision);
    ration_release(&decision);
    return decision.allowed;
}

static bool ask_valkey(redisContext *valkey, const char *script_sha)
{
    redisReply *reply =
        redisCommand(valkey, "EVALSHA %s 1 %s 60000000 10000", script_sha, next_holder());
    bool is_allowed = reply && reply->elements == 3 && reply->element[0]->integer == 1;
    freeReplyObject(reply);
    return is_allowed;
}

static void count_end(struct gateway *gateway, bool is_allowed)
{
    allowed += is_allowed;
    gateway->in_flight--;
    unfinished--;
}

static void count_settled(void *gateway, enum ration_error error, enum ration_settled result)
{
    (void)error;
    count_end(gateway, result == RATION_SETTLED);
}

static void count_answer(void *context, const struct ration_decision *decisions, size_t count)
{
    (void)count;
    struct gateway *gateway = context;
    struct ration_settlement settlement = {ration_decision_receipt(decisions),
                                           &(struct ration_cost){"requests", 2}, 1};
    if (!*settlement.receipt ||
        ration_start_settle(gateway->client, &settlement, count_settled, gateway) != RATION_OK)
        count_end(gateway, decisions->allowed);
}

static void ask_from_loop(struct gateway *gateways, long count, long calls, long depth)
{
    struct pollfd watched[MAX_CLIENTS];
    for (long i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = ration_fd(gateways[i].client), .events = POLLIN};
    for (unfinished = calls; unfinished > 0;) {
        for (struct gateway *each = gateways; each < gateways + count; each++)
            for (; calls > 0 && each->in_flight < depth; calls--, each->in_flight++)
                if (ration_start(each->client, RATION_CONSUME, next_call(), 1, count_answer, each))
                    abort();
        poll(watched, (nfds_t)count, -1);
        for (long i = 0; i < count; i++)
            if (watched[i].revents)
                ration_process(gateways[i].client);
    }
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    long client_count = argc < 6 ? 0 : strtol(argv[5], NULL, 10);
    if (client_count < 1 || client_count > MAX_CLIENTS)
        return 2;
    long calls = strtol(argv[2], NULL, 10), depth = strtol(argv[4], NULL, 10);
    holders = strtol(argv[3], NULL, 10);
    const char *path = strchr(argv[1], ':');
    char address[128];
    snprintf(address, sizeof address, "%s%s", path ? "" : "127.0.0.1:", argv[1]);
    redisContext *valkey = argc == 6 ? NULL
                           : path    ? redisConnectUnix(path + 1)
                                     : redisConnect("127.0.0.1", (int)strtol(argv[1], NULL, 10));
    struct gateway gateways[MAX_CLIENTS];
    for (long i = 0; i < client_count; i++)
        gateways[i] =
            (struct gateway){ration_open(&(struct ration_options){.addresses = address}, NULL)};

    double start = seconds_on(CLOCK_MONOTONIC);
    if (depth > 1)
        ask_from_loop(gateways, client_count, calls, depth);
    for (long i = 0; depth == 1 && i < calls; i++)
        allowed += valkey ? ask_valkey(valkey, argv[6]) : ask_ration(gateways->client);
    printf("{\"decisions\":%ld,\"refusals\":%ld,\"seconds\":%f,\"client_us\":%f}\n", calls,
           calls - allowed, seconds_on(CLOCK_MONOTONIC) - start,
           seconds_on(CLOCK_PROCESS_CPUTIME_ID) / (double)calls * 1e6);
    for (long i = 0; i < client_count; i++)
        ration_close(gateways[i].client);
    redisFree(valkey);
    return 0;
}
