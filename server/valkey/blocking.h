/* A client with a loop of its own, for a thread that may wait. */
#pragma once

#include "valkey/client.h"

struct blocking {
    uv_loop_t loop;
    struct valkey *client;
    redisReply *reply;
};

/* It connects when it is first used, and may not move after this. */
void blocking_open(struct blocking *blocking, struct valkey_target *target, uint64_t patience_ms);
/* Other handles on its loop must be closing too. `client` is NULL if it is closed already. */
void blocking_close(struct blocking *blocking);

/* Catches up on what happened to the connections while nobody ran the loop. */
void blocking_wake(struct blocking *blocking);

/* Sends all at once, and sets each reply, for the caller to free. It is NULL where the lane is out
 * of reach or the connection was lost. It may be an error. */
void blocking_call_each(struct blocking *blocking, struct request *requests, redisReply **replies,
                        size_t count);
/* Frees the request's words. The reply lasts until the next call. If there is none, the request may
 * or may not have run, and valkey_problem says why. */
const redisReply *blocking_call(struct blocking *blocking, struct request *request);
