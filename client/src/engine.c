/* Deadlines, retries, backoff and failover. */
#include "client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define FIRST_BACKOFF_MS 10
#define MAX_BACKOFF_MS 1000
#define MAX_BACKOFF_TIMEOUTS 8

uint64_t ration_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void end(ration_client *client, struct request_list *list, struct request *request,
                enum ration_error error)
{
    TAILQ_REMOVE(list, request, link);
    TAILQ_INSERT_TAIL(&client->ended, request, link);
    request->error = error;
}

static void give_up(ration_client *client, struct request_list *list, struct request *request,
                    const char *reason)
{
    if (reason != request->reason)
        snprintf(request->reason, sizeof request->reason, "%s", reason);
    end(client, list, request, RATION_UNAVAILABLE);
}

/* Its number makes this safe even if the server did charge it. */
static void retry(ration_client *client, struct request *request)
{
    if (request->tries > 2 * client->server_count) {
        give_up(client, &client->sent, request,
                *request->reason        ? request->reason
                : *client->last_problem ? client->last_problem
                                        : "the server keeps dropping the call");
        return;
    }
    TAILQ_REMOVE(&client->sent, request, link);
    request->stream = NULL;
    ration_request_insert(&client->waiting, request);
}

static void on_stream_end(void *context, struct request *request)
{
    ration_client *client = context;
    int status = request->grpc_status;
    if (status < 0 || status == GRPC_UNAVAILABLE) {
        if (status != GRPC_SEND_AGAIN) {
            client->channel.is_draining = true;
            snprintf(client->channel.drain_reason, REASON_BYTES, "%s", request->reason);
        }
        retry(client, request);
        return;
    }

    client->servers[client->current].failures = 0;
    end(client, &client->sent, request,
        status == 0                                                            ? RATION_OK
        : status == GRPC_INVALID_ARGUMENT || status == GRPC_RESOURCE_EXHAUSTED ? RATION_INVALID_CALL
        : status == GRPC_UNAUTHENTICATED || status == GRPC_PERMISSION_DENIED   ? RATION_DENIED
                                                                               : RATION_FAILED);
}

/* Trying a silent server costs a call its whole wait, so it is left alone for longer. */
static void back_off(ration_client *client, struct server *server, bool is_silent, uint64_t now_ms)
{
    uint64_t first_ms = is_silent ? client->timeout_ms : FIRST_BACKOFF_MS;
    uint64_t most_ms = is_silent ? first_ms * MAX_BACKOFF_TIMEOUTS : MAX_BACKOFF_MS;
    uint64_t wait_ms = MIN(first_ms << MIN(server->failures, 16), most_ms);
    server->failures++;
    server->retry_at_ms = now_ms + wait_ms + (client->id[0] * 257UL ^ now_ms) % (wait_ms / 4 + 1);
}

static void drop_connection(ration_client *client, const char *problem, bool is_silent,
                            uint64_t now_ms)
{
    struct server *server = &client->servers[client->current];
    snprintf(client->last_problem, sizeof client->last_problem, "%.60s: %.170s", server->authority,
             problem);
    /* A server that greeted us gets one more try at once: the connection may just have been idle.
     */
    if (client->channel.is_greeted && !is_silent && !server->failures)
        server->failures++;
    else
        back_off(client, server, is_silent, now_ms);
    /* A server that wakes up later would charge calls whose numbers the others have forgotten. */
    if (is_silent)
        ration_transport_discard(&client->channel.transport);
    ration_channel_close(&client->channel);
    client->is_open = false;
    while (!TAILQ_EMPTY(&client->sent))
        retry(client, TAILQ_LAST(&client->sent, request_list));
}

static void connect_or_give_up(ration_client *client, uint64_t now_ms)
{
    for (size_t i = 0; i < client->server_count;
         i++, client->current = (client->current + 1) % client->server_count) {
        const struct server *server = &client->servers[client->current];
        if (server->retry_at_ms > now_ms)
            continue;
        client->channel = (struct channel){
            .authority = server->target.socket_path ? "localhost" : server->authority,
            .authorization = client->authorization,
            .client_id = client->id,
            .retry_within_ms = client->timeout_ms,
            .sent = &client->sent,
            .on_end = on_stream_end,
            .context = client,
        };
        ration_channel_open(&client->channel, &server->target);
        client->is_open = true;
        client->silent_since_ms = now_ms;
        return;
    }
    while (!TAILQ_EMPTY(&client->waiting))
        give_up(client, &client->waiting, TAILQ_FIRST(&client->waiting), client->last_problem);
}

/* A request that the caller's loop has not let us send yet is no fault of the server's. */
static bool is_busy(const ration_client *client)
{
    return !TAILQ_EMPTY(client->channel.is_greeted ? &client->sent : &client->waiting);
}

/* With other servers to try, part of a call's time is kept for them. */
static uint64_t patience_ms(const ration_client *client)
{
    return MAX(client->timeout_ms / MIN(client->server_count, 3), 1);
}

static uint64_t patience_ends_ms(const ration_client *client)
{
    return client->silent_since_ms + patience_ms(client);
}

static void check_connection(ration_client *client, uint64_t now_ms)
{
    const struct channel *channel = &client->channel;
    if (channel->transport.problem)
        drop_connection(client, channel->transport.problem, false, now_ms);
    else if (channel->is_draining && !channel->request_count)
        drop_connection(client,
                        *channel->drain_reason ? channel->drain_reason : "the server is stopping",
                        false, now_ms);
    else if (is_busy(client) && now_ms >= patience_ends_ms(client))
        drop_connection(client, "no answer in time", true, now_ms);
}

static void expire(ration_client *client, struct request_list *list, uint64_t now_ms)
{
    for (struct request *request;
         (request = TAILQ_FIRST(list)) && request->deadline_ms <= now_ms;) {
        client->channel.request_count -= request->stream != NULL;
        give_up(client, list, request, "no answer in time");
    }
}

static void send_waiting(ration_client *client, uint64_t now_ms)
{
    /* A tick early, so that patience ends before the deadline of a call that was added just now. */
    if (client->channel.is_greeted && !is_busy(client))
        client->silent_since_ms = now_ms - 1;
    for (const struct request *first;
         (first = TAILQ_FIRST(&client->waiting)) && ration_channel_has_room(&client->channel);)
        ration_channel_send(&client->channel, &client->waiting, now_ms,
                            MIN(patience_ms(client), first->deadline_ms - now_ms));
    ration_channel_flush(&client->channel);
}

static void drive(ration_client *client)
{
    uint64_t now_ms = ration_now_ms();
    if (client->is_open)
        check_connection(client, now_ms);
    expire(client, &client->sent, now_ms);
    expire(client, &client->waiting, now_ms);
    do {
        if (!client->is_open && !TAILQ_EMPTY(&client->waiting))
            connect_or_give_up(client, now_ms);
        if (client->is_open) {
            send_waiting(client, now_ms);
            check_connection(client, now_ms);
        }
    } while (!client->is_open && !TAILQ_EMPTY(&client->waiting));
}

static void deliver(ration_client *client)
{
    for (struct request *request; (request = TAILQ_FIRST(&client->ended));) {
        TAILQ_REMOVE(&client->ended, request, link);
        if (request->error)
            ration_request_decide_alone(request, client->fail_open);
        request->is_done = true;
        if (request->is_awaited)
            continue;
        if (request->callback)
            request->callback(request->context, request->decisions, request->count);
        else if (request->settle_callback)
            request->settle_callback(request->context, request->error, request->settled);
        for (size_t i = 0; i < request->count; i++)
            ration_release(&request->decisions[i]);
        if (request->decisions != &request->only_decision)
            free(request->decisions);
        free(request);
    }
}

void ration_engine_add(ration_client *client, struct request *request)
{
    uint64_t now_ms = ration_now_ms();
    if (!is_busy(client))
        client->silent_since_ms = now_ms;
    request->deadline_ms = now_ms + client->timeout_ms;
    request->sequence = client->next_sequence;
    client->next_sequence += MAX(request->count, 1);
    TAILQ_INSERT_TAIL(&client->waiting, request, link);
}

void ration_engine_advance(ration_client *client, bool may_read)
{
    client->is_advancing = true;
    if (may_read && client->is_open && ration_channel_receive(&client->channel))
        client->silent_since_ms = ration_now_ms();
    deliver(client);
    drive(client);
    /* What these callbacks start waits for the next turn, or failing calls could loop for ever. */
    client->is_advancing = false;
    deliver(client);
}

struct pollfd ration_engine_wait(const ration_client *client, uint64_t *until_ms)
{
    const struct request *sent = TAILQ_FIRST(&client->sent);
    const struct request *waiting = TAILQ_FIRST(&client->waiting);
    *until_ms =
        MIN(sent ? sent->deadline_ms : UINT64_MAX, waiting ? waiting->deadline_ms : UINT64_MAX);
    if (!client->is_open)
        return (struct pollfd){.fd = -1};
    if (is_busy(client))
        *until_ms = MIN(*until_ms, patience_ends_ms(client));
    return ration_transport_wait(&client->channel.transport, client->channel.unsent.size > 0);
}

void ration_engine_stop(ration_client *client)
{
    if (client->is_open)
        ration_channel_close(&client->channel);
    client->is_open = false;
    client->server_count = 0; /* so that no callback starts another */
    TAILQ_CONCAT(&client->waiting, &client->sent, link);
    for (struct request *request; (request = TAILQ_FIRST(&client->waiting));) {
        snprintf(request->reason, sizeof request->reason, "the client was closed");
        end(client, &client->waiting, request, RATION_FAILED);
    }
    deliver(client);
}
