/* Times blocking calls, one at a time: libration, or hiredis running the yardstick.
 *
 *     round_trip PORT CALLS HOLDERS [SCRIPT_SHA]
 */
#include <ration.h>

#include <hiredis/hiredis.h>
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

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    long calls = strtol(argv[2], NULL, 10);
    long holders = strtol(argv[3], NULL, 10);
    char text[32];
    snprintf(text, sizeof text, "127.0.0.1:%s", argv[1]);
    redisContext *valkey =
        argc > 4 ? redisConnect("127.0.0.1", (int)strtol(argv[1], NULL, 10)) : NULL;
    ration_client *client =
        ration_open(&(struct ration_options){.addresses = text, .timeout_ms = 5000}, NULL);

    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    long allowed = 0;
    for (long i = 0; i < calls; i++) {
        snprintf(text, sizeof text, "user-%08ld", random() % holders);
        allowed += valkey ? ask_valkey(valkey, argv[4], text) : ask_ration(client, text);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("{\"decisions\":%ld,\"refusals\":%ld,\"seconds\":%f}\n", calls, calls - allowed,
           (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9);
    ration_close(client);
    redisFree(valkey);
    return 0;
}
