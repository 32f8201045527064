/* One RPC from start to callback, and its part of the stream's messages. */
#pragma once

#include <ration.h>
#include <ration/v1/ration.pb-c.h>

#include <sys/queue.h>

#define REASON_BYTES 240

enum grpc_status {
    GRPC_SEND_AGAIN = -2, /* ours: on the same connection */
    GRPC_NO_STATUS = -1,
    GRPC_UNKNOWN = 2,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
};

struct bytes {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* Where `size` more bytes go. NULL if memory ran out. */
uint8_t *ration_bytes_extend(struct bytes *bytes, size_t size);
bool ration_bytes_add(struct bytes *bytes, const void *data, size_t size);

struct request {
    TAILQ_ENTRY(request) link;
    enum ration_rpc rpc;
    size_t count;
    uint64_t sequence; /* of its first call; a retry has the same */
    uint64_t deadline_ms;
    unsigned tries;
    bool is_settlement; /* it then has no `rpc` or decisions */
    bool is_awaited;    /* by a blocking call */
    bool goes_alone;    /* in a message of its own */
    ration_callback *callback;
    ration_settle_callback *settle_callback;
    void *context;
    struct ration_decision *decisions;
    struct ration_decision only_decision; /* spares most callbacks an allocation */

    /* Of the current try. */
    struct stream *stream; /* NULL until it is sent */
    int grpc_status;

    enum ration_error error;
    enum ration_settled settled;
    bool is_done;

    /* A StreamRequest with nothing but its calls, so that several can be joined. */
    size_t size;
    char reason[REASON_BYTES];
    uint8_t encoded[];
};

TAILQ_HEAD(request_list, request);

/* In the order of their numbers, which is that of their deadlines. */
void ration_request_insert(struct request_list *list, struct request *request);

/* NULL if memory ran out. */
struct request *ration_request_create(enum ration_rpc rpc, const struct ration_call *calls,
                                      size_t count);
struct request *ration_request_create_settlement(const struct ration_settlement *settlement);

/* A reply, in memory that its decisions share. */
struct reply {
    struct block *memory;
    const Ration__V1__StreamReply *message;
};

/* False if it makes no sense, or memory ran out. Either way, release it. */
bool ration_reply_decode(struct reply *reply, const uint8_t *bytes, size_t size);
void ration_reply_release(struct reply *reply);
/* Fills in the request's decisions, or `settled`, from the answers that start at `index`. False as
 * above. */
bool ration_reply_answer(const struct reply *reply, size_t index, struct request *request);

/* Fills in its decisions from its error. */
void ration_request_decide_alone(struct request *request, bool fail_open);

/* A decision that no server made. */
void ration_decide_alone(struct ration_decision *decision, enum ration_error error,
                         const char *reason, bool fail_open);
