/* One RPC from start to callback, and its messages. */
#pragma once

#include <ration.h>

#include <sys/queue.h>

#define FRAME_PREFIX_BYTES 5
#define REASON_BYTES 240

enum grpc_status {
    GRPC_UNKNOWN = 2,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
};

struct bytes {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* False if memory ran out. */
bool ration_bytes_add(struct bytes *bytes, const void *data, size_t size);

struct request {
    TAILQ_ENTRY(request) link;
    enum ration_rpc rpc;
    size_t count;
    uint64_t deadline_ms;
    unsigned tries;
    bool is_settlement; /* it then has no `rpc` or decisions */
    bool is_awaited;    /* by a blocking call */
    ration_callback *callback;
    ration_settle_callback *settle_callback;
    void *context;
    struct ration_decision *decisions;

    /* Of the current try. */
    int32_t stream; /* 0 until it is sent */
    size_t sent_bytes;
    struct bytes reply;
    int grpc_status; /* -1 until it is known */
    int http_status; /* 0 likewise */

    enum ration_error error;
    enum ration_settled settled;
    char reason[REASON_BYTES];
    bool is_done;

    size_t frame_size;
    uint8_t frame[];
};

TAILQ_HEAD(request_list, request);

/* Makes idempotency keys that no other client makes. */
struct key_maker {
    uint64_t random[2];
    uint64_t count;
    uint32_t retry_within_ms;
};

/* NULL if memory ran out. */
struct request *ration_request_create(enum ration_rpc rpc, const struct ration_call *calls,
                                      size_t count, struct key_maker *keys);
struct request *ration_request_create_settlement(const struct ration_settlement *settlement);
void ration_request_free(struct request *request);

/* Fills in its decisions, or `settled`, from its reply or its error. */
void ration_request_decide(struct request *request, bool fail_open);

/* A decision that no server made. */
void ration_decide_alone(struct ration_decision *decision, enum ration_error error,
                         const char *reason, bool fail_open);
