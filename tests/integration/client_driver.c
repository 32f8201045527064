/* Drives libration for the tests.
 *
 *     client_driver [OPTION=VALUE]...
 *
 * Each line of input is a command: check|consume|charge|refund HOLDER [UNIT AMOUNT], or
 * batch|async|threads|abandon HOLDER COUNT, or settle|settle_async RECEIPT UNIT AMOUNT. Each is
 * answered with one line of JSON. */
#include <ration.h>

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 4

struct counts {
    const char *holder;
    size_t wanted, finished, allowed, errors;
    ration_client *client;
};

static struct ration_options options;

static void count(void *context, const struct ration_decision *decisions, size_t size)
{
    struct counts *counts = context;
    for (size_t i = 0; i < size; i++, counts->finished++) {
        counts->allowed += decisions[i].allowed;
        counts->errors += decisions[i].error != RATION_OK;
    }
}

static void print_decision(const struct ration_decision *decision)
{
    printf("{\"error\":%d,\"outcome\":%d,\"allowed\":%d,\"status\":%u,\"headers\":%zu,\"body\":%zu,"
           "\"remaining\":[",
           decision->error, decision->outcome, decision->allowed, decision->status,
           decision->header_count, strlen(decision->body));
    for (size_t i = 0; i < decision->limit_count; i++)
        printf("%s%lu", i ? "," : "", decision->limits[i].remaining);
    printf("],\"org\":\"%s\",\"plan\":\"%s\",\"receipt\":\"%s\",\"reason\":\"",
           ration_decision_org(decision), ration_limit_plan(decision, 0),
           ration_decision_receipt(decision));
    for (const char *at = decision->reason; *at; at++)
        putchar(*at == '"' || *at == '\\' ? '\'' : *at);
    puts("\"}");
}

/* Every tenth call is malformed. */
static void run_batch(struct counts *counts)
{
    struct ration_call *calls = calloc(counts->wanted + 1, sizeof *calls);
    struct ration_decision *decisions = calloc(counts->wanted + 1, sizeof *decisions);
    for (size_t i = 0; i < counts->wanted; i++)
        calls[i] =
            (struct ration_call){.holder = counts->holder, .ip = i % 10 == 9 ? "nonsense" : NULL};
    ration_consume_batch(counts->client, calls, counts->wanted, decisions);
    count(counts, decisions, counts->wanted);
    for (size_t i = 0; i < counts->wanted; i++)
        ration_release(&decisions[i]);
    free(decisions);
    free(calls);
}

static void count_and_start_another(void *context, const struct ration_decision *decisions,
                                    size_t size)
{
    struct counts *counts = context;
    count(counts, decisions, size);
    if (ration_start(counts->client, RATION_CONSUME,
                     &(struct ration_call){.holder = counts->holder}, 1, count, counts))
        counts->finished++;
}

/* Half of the calls are in flight at once, and their callbacks start the other half. */
static void start_calls(struct counts *counts)
{
    for (size_t i = 0; i < counts->wanted / 2; i++)
        ration_start(counts->client, RATION_CONSUME,
                     &(struct ration_call){.holder = counts->holder}, 1, count_and_start_another,
                     counts);
}

static void *run_thread(void *context)
{
    struct counts *counts = context;
    ration_client *client = ration_open(&options, NULL);
    while (counts->finished < counts->wanted) {
        struct ration_decision decision;
        ration_consume(client, &(struct ration_call){.holder = counts->holder}, &decision);
        count(counts, &decision, 1);
        ration_release(&decision);
    }
    ration_close(client);
    return NULL;
}

static void run_threads(struct counts *counts)
{
    pthread_t threads[THREADS];
    struct counts own[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        own[i] = (struct counts){.holder = counts->holder, .wanted = counts->wanted / THREADS};
        pthread_create(&threads[i], NULL, run_thread, &own[i]);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        counts->finished += own[i].finished;
        counts->allowed += own[i].allowed;
        counts->errors += own[i].errors;
    }
}

static void run_many(const char *command, struct counts *counts)
{
    if (strcmp(command, "batch") == 0) {
        run_batch(counts);
    } else if (strcmp(command, "threads") == 0) {
        run_threads(counts);
    } else if (strcmp(command, "abandon") == 0) {
        counts->client = ration_open(&options, NULL);
        start_calls(counts);
        ration_process(counts->client);
        ration_close(counts->client);
    } else {
        start_calls(counts);
        while (counts->finished < counts->wanted &&
               poll(&(struct pollfd){ration_fd(counts->client), POLLIN, 0}, 1, -1) > 0)
            ration_process(counts->client);
    }
    printf("{\"finished\":%zu,\"allowed\":%zu,\"errors\":%zu}\n", counts->finished, counts->allowed,
           counts->errors);
}

static void print_settled(void *is_done, enum ration_error error, enum ration_settled result)
{
    printf("[%d,%d]\n", error, result);
    *(bool *)is_done = true;
}

static void settle(ration_client *client, const struct ration_settlement *settlement, bool is_async)
{
    bool is_done = false;
    enum ration_settled result;
    if (is_async) {
        ration_start_settle(client, settlement, print_settled, &is_done);
    } else {
        enum ration_error error = ration_settle(client, settlement, &result);
        print_settled(&is_done, error, result);
    }
    while (!is_done && poll(&(struct pollfd){ration_fd(client), POLLIN, 0}, 1, -1) > 0)
        ration_process(client);
}

static void run_command(ration_client *client, char *line)
{
    const char *command = strtok(line, " \n");
    const char *holder = strtok(NULL, " \n");
    const char *third = strtok(NULL, " \n");
    const char *fourth = strtok(NULL, " \n");
    if (third && !fourth) {
        run_many(command, &(struct counts){.holder = holder,
                                           .wanted = strtoul(third, NULL, 10),
                                           .client = client});
        return;
    }
    struct ration_cost cost = {third, fourth ? strtoull(fourth, NULL, 10) : 0};
    if (strncmp(command, "settle", strlen("settle")) == 0) {
        settle(client, &(struct ration_settlement){holder, &cost, 1},
               strcmp(command, "settle") != 0);
        return;
    }
    struct ration_attribute attributes[] = {ration_host("A.example"), {"via", "driver"}};
    struct ration_call call = {.holder = holder,
                               .costs = &cost,
                               .cost_count = fourth != NULL,
                               .attributes = attributes,
                               .attribute_count = 2};
    struct ration_decision decision;
    (strcmp(command, "check") == 0    ? ration_check
     : strcmp(command, "charge") == 0 ? ration_charge
     : strcmp(command, "refund") == 0 ? ration_refund
                                      : ration_consume)(client, &call, &decision);
    print_decision(&decision);
    ration_release(&decision);
}

static const char *option(char **argv, const char *name)
{
    for (; *argv; argv++)
        if (strncmp(*argv, name, strlen(name)) == 0)
            return *argv + strlen(name);
    return NULL;
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *timeout = option(argv, "timeout_ms=");
    options = (struct ration_options){
        .addresses = option(argv, "addresses="),
        .token = option(argv, "token="),
        .timeout_ms = timeout ? (uint32_t)strtoul(timeout, NULL, 10) : 30000,
        .fail_open = option(argv, "fail_open="),
        .ca_file = option(argv, "ca_file="),
        .cert_file = option(argv, "cert_file="),
        .key_file = option(argv, "key_file="),
        .server_name = option(argv, "server_name="),
    };
    const char *problem;
    ration_client *client = ration_open(&options, &problem);
    printf("{\"problem\":\"%s\"}\n", problem ? problem : "");
    for (char line[4096]; fflush(stdout) == 0 && client && fgets(line, sizeof line, stdin);)
        run_command(client, line);
    ration_close(client);
    return 0;
}
