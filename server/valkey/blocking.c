#include "valkey/blocking.h"

#include "base/memory.h"
#include "base/timestamp.h"

#include <assert.h>
#include <unistd.h>

#define STOOD_STILL_MS 500
#define RETRY_MS 5
#define MAX_RETRIES 1000

struct call {
    struct request request;
    uv_loop_t *loop;
    redisReply **reply;
    size_t *unanswered_count;
};

void blocking_open(struct blocking *blocking, struct valkey_target *target, uint64_t patience_ms)
{
    *blocking = (struct blocking){0};
    must(uv_loop_init(&blocking->loop) == 0 ? blocking : NULL);
    blocking->client = valkey_open(&blocking->loop, target, patience_ms);
}

void blocking_close(struct blocking *blocking)
{
    if (blocking->client)
        valkey_close(blocking->client);
    uv_run(&blocking->loop, UV_RUN_DEFAULT);
    uv_loop_close(&blocking->loop);
    freeReplyObject(blocking->reply);
}

void blocking_wake(struct blocking *blocking)
{
    if (uv_hrtime() / NS_PER_MS - uv_now(&blocking->loop) > STOOD_STILL_MS)
        valkey_revive(blocking->client);
    uv_run(&blocking->loop, UV_RUN_NOWAIT);
    valkey_await(blocking->client);
}

static void on_reply(struct request *request, redisReply *reply)
{
    const struct call *call = CONTAINER_OF(request, struct call, request);
    *call->reply = reply;
    if (--*call->unanswered_count == 0)
        uv_stop(call->loop);
}

void blocking_call_each(struct blocking *blocking, struct request *requests, redisReply **replies,
                        size_t count)
{
    struct call calls[LANE_COUNT];
    size_t unanswered_count = 0;
    assert(count <= COUNT_OF(calls));
    for (size_t i = 0; i < count; i++) {
        calls[i] = (struct call){requests[i], &blocking->loop, &replies[i], &unanswered_count};
        calls[i].request.done = on_reply;
        replies[i] = NULL;
        if (!valkey_is_reachable(blocking->client, requests[i].lane))
            continue;
        unanswered_count++;
        valkey_send(blocking->client, &calls[i].request);
    }
    valkey_flush(blocking->client);
    while (unanswered_count)
        uv_run(&blocking->loop, UV_RUN_ONCE);
}

static bool is_on_the_move(const struct request *request, const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_ERROR &&
           !(request->own_error && strstr(reply->str, request->own_error));
}

const redisReply *blocking_call(struct blocking *blocking, struct request *request)
{
    blocking_wake(blocking);
    for (int retries = 0; retries < MAX_RETRIES; retries++) {
        freeReplyObject(blocking->reply);
        blocking_call_each(blocking, request, &blocking->reply, 1);
        if (!is_on_the_move(request, blocking->reply))
            break;
        usleep(RETRY_MS * 1000);
    }
    buffer_free(&request->words);
    return is_on_the_move(request, blocking->reply) ? NULL : blocking->reply;
}
