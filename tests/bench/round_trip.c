/* Times the clients: libration's blocking calls, or DEPTH at a time from an event loop; or hiredis
 * running the yardstick, one call at a time. From the loop, a call that gets a receipt is then
 * settled.
 *
 *     round_trip PORT CALLS HOLDERS DEPTH [SCRIPT_SHA]
 */
#include <ration.h>

#include <hiredis/hiredis.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static bool ask_ration(ration_client *client, const char *holder)
{
    struct ration_decision decision;
    ration_consume(client, &(struct ration_call){.holder = holder}, &decision);
    ration_release(&decision);
    return decision.allowed;
}

static bool ask_valkey(redisContext *valkey, const char *script_sha, const char *holder)
{
    redisReply *reply = redisCommand(valkey, "EVALSHA %s 1 %s 60000000 10000", script_sha, holder);
    bool is_allowed = reply && reply->elements == 3 && reply->element[0]->integer == 1;
    freeReplyObject(reply);
    return is_allowed;
}

static long holders, allowed, in_flight;

static const char *next_holder(void)
{
    static char name[32];
    snprintf(name, sizeof name, "user-%08ld", random() % holders);
    return name;
}

static void count_settled(void *context, enum ration_error error, enum ration_settled result)
{
    (void)context, (void)error;
    allowed += result == RATION_SETTLED;
    in_flight--;
}

static void count_answer(void *client, const struct ration_decision *decisions, size_t count)
{
    (void)count;
    struct ration_settlement settlement = {ration_decision_receipt(decisions),
                                           &(struct ration_cost){"requests", 2}, 1};
    if (*settlement.receipt &&
        ration_start_settle(client, &settlement, count_settled, NULL) == RATION_OK)
        return;
    allowed += decisions->allowed;
    in_flight--;
}

static void ask_from_loop(ration_client *client, long calls, long depth)
{
    while (calls > 0 || in_flight > 0) {
        for (; calls > 0 && in_flight < depth; calls--)
            in_flight +=
                ration_start(client, RATION_CONSUME, &(struct ration_call){.holder = next_holder()},
                             1, count_answer, client) == RATION_OK;
        poll(&(struct pollfd){.fd = ration_fd(client), .events = POLLIN}, 1, -1);
        ration_process(client);
    }
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    long calls = strtol(argv[2], NULL, 10);
    holders = strtol(argv[3], NULL, 10);
    long depth = strtol(argv[4], NULL, 10);
    char text[32];
    snprintf(text, sizeof text, "127.0.0.1:%s", argv[1]);
    redisContext *valkey =
        argc > 5 ? redisConnect("127.0.0.1", (int)strtol(argv[1], NULL, 10)) : NULL;
    ration_client *client =
        ration_open(&(struct ration_options){.addresses = text, .timeout_ms = 5000}, NULL);

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (depth > 1)
        ask_from_loop(client, calls, depth);
    for (long i = 0; depth == 1 && i < calls; i++)
        allowed +=
            valkey ? ask_valkey(valkey, argv[5], next_holder()) : ask_ration(client, next_holder());
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("{\"decisions\":%ld,\"refusals\":%ld,\"seconds\":%f}\n", calls, calls - allowed,
           (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9);
    ration_close(client);
    redisFree(valkey);
    return 0;
}
