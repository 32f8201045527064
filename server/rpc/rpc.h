/* One request and its reply, whichever protocol carries them. On a stream, each message is one. */
#pragma once

#include "service/engine.h"

/* gRPC's numbers. */
enum rpc_code {
    RPC_OK = 0,
    RPC_UNKNOWN = 2,
    RPC_INVALID_ARGUMENT = 3,
    RPC_DEADLINE_EXCEEDED = 4,
    RPC_NOT_FOUND = 5,
    RPC_ALREADY_EXISTS = 6,
    RPC_PERMISSION_DENIED = 7,
    RPC_RESOURCE_EXHAUSTED = 8,
    RPC_FAILED_PRECONDITION = 9,
    RPC_UNIMPLEMENTED = 12,
    RPC_INTERNAL = 13,
    RPC_UNAVAILABLE = 14,
    RPC_UNAUTHENTICATED = 16,
};

struct rpc {
    struct arena arena;
    struct engine *engine;
    const struct method *method;
    struct patience patience;
    struct lease *lease;
    const struct trace_parent *trace; /* NULL unless it is traced */
    struct actor actor;               /* on the admin port */
    bool is_only_trusted;             /* it has no good token, but its peer's address is trusted */
    bool is_admitted;                 /* one of its calls is, so all of them are */

    /* Set by the transport. Both must encode the reply before they return. */
    void (*finish)(struct rpc *rpc); /* called once, even if the client has gone */
    void (*send)(struct rpc *rpc);   /* only where replies are a stream */

    /* A handler that would otherwise never finish sets this. It is called when the client cancels
     * or the server stops, and has to finish the RPC. */
    void (*interrupt)(struct rpc *rpc);

    void *request;
    const void *reply;
    size_t most_reply_bytes; /* a handler may set it; see message_encode_within */
    enum rpc_code code;
    const char *message;
};

enum method_kind {
    METHOD_UNARY,
    METHOD_STREAMS_REPLIES,
    METHOD_STREAMS_BOTH, /* requests run side by side, and a failed one ends the stream */
};

/* Where a handler runs. One that may wait has a thread, which only its own kind can hold up. */
enum method_place {
    ON_EVENT_LOOP,
    ON_WRITE_THREAD,
    ON_LOOKUP_THREAD,
    ON_BULK_THREAD,
    ON_ARCHIVE_THREAD,
    METHOD_PLACES,
};

struct method {
    struct text path;
    const ProtobufCMessageDescriptor *request;
    void (*handle)(struct rpc *rpc);
    enum access access;
    enum method_kind kind;
    enum method_place runs;
    enum admin_role role; /* the least that may call it, on the admin port */
    bool lets_support_in; /* too, for its handler to judge */
    bool has_no_json; /* our subset of its proto has the same wire form, but not the same JSON */
    enum account_kind account_kind; /* for a handler that serves both holders and orgs */
    /* If set, it answers a request that cannot be read, in place of an error. */
    void (*refuse)(struct rpc *rpc, const char *problem);
};

/* `methods` ends in a zeroed entry. */
const struct method *method_find(const struct method *methods, struct text path);

/* What it finds in the service lasts from the first of these to the second. A transport pins before
 * the handler runs, and unpins when it finishes; a handler that stays for long unpins earlier. */
void rpc_pin(struct rpc *rpc);
void rpc_unpin(struct rpc *rpc);

/* For a transport, or a handler whose request has headers of its own. The first good one counts. */
void rpc_note_trace(struct rpc *rpc, struct text traceparent);

/* One reply of a stream, with more to come. */
void rpc_send(struct rpc *rpc, const void *reply);
/* Finishes it. On a stream, the reply may be NULL. */
void rpc_reply(struct rpc *rpc, const void *reply);
__attribute__((format(printf, 3, 4))) void rpc_fail(struct rpc *rpc, enum rpc_code code,
                                                    const char *format, ...);
void rpc_fail_unreadable(struct rpc *rpc, enum rpc_code code, const char *problem);

/* The largest request that it takes. It may be NULL. */
size_t method_max_bytes(const struct method *method);
void rpc_fail_oversized(struct rpc *rpc);
void rpc_fail_late(struct rpc *rpc);

/* Replaces gzipped `*bytes` with what they hold. False if that failed the RPC. */
bool rpc_gunzip(struct rpc *rpc, struct text *bytes, enum rpc_code code_if_broken);

/* Connect's HTTP status for a code. */
unsigned rpc_code_status(enum rpc_code code);
/* The code that goes with a decision's HTTP status. */
enum rpc_code rpc_code_of_refusal(unsigned status);
/* Connect's JSON for an error. */
void rpc_write_error(struct buffer *out, enum rpc_code code, const char *message);

/* A decision on this RPC's engine and arena, ready to start. */
struct decision *rpc_new_decision(struct rpc *rpc, const Call *call, enum action action,
                                  void (*done)(struct decision *decision), void *context);

/* Settles, and then either calls `done` or fails the RPC. */
void rpc_settle(struct rpc *rpc, const Settlement *request,
                void (*done)(struct rpc *rpc, const Settled *reply));
