/* libration: asks a ration server whether a request may pass.
 *
 * Threads: one thread at a time may use a client. Clients share nothing, so give each thread its
 * own. Open a new one after fork().
 *
 * The library never exits, prints or raises SIGPIPE. */
#ifndef RATION_H
#define RATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RATION_API __attribute__((visibility("default")))

typedef struct ration_client ration_client;

enum ration_error {
    RATION_OK,           /* a server answered; the answer may be a refusal */
    RATION_UNAVAILABLE,  /* no server answered in time; the verdict is the failure mode's */
    RATION_INVALID_CALL, /* the call is malformed or too large; never allowed */
    RATION_DENIED,       /* the server does not accept the token or certificate; never allowed */
    RATION_FAILED        /* out of memory, a reply that makes no sense, or closed; never allowed */
};

/* Zero what you do not set. ration_open copies it all. */
struct ration_options {
    const char *addresses; /* HOST:PORT or unix:PATH, with commas between; default 127.0.0.1:8471 */
    const char *token;
    uint32_t timeout_ms; /* for each call, with connecting and retries; default 250 */
    bool fail_open;      /* allow requests when no server answers */

    bool tls;              /* implied by any of the next four */
    const char *ca_file;   /* default: the system's CAs */
    const char *cert_file; /* a client certificate */
    const char *key_file;
    const char *server_name; /* the name to verify; default: the address's host */
};

struct ration_attribute {
    const char *name;
    const char *value;
};

/* The request's host, as an entry for a call's `attributes`. It is sent as the host alone. */
RATION_API struct ration_attribute ration_host(const char *host);

struct ration_cost {
    const char *unit;
    uint64_t amount;
};

/* One API request. Zero what you do not set, and set at most one of api_key, holder and
 * invalid_key. It is only read during the function that takes it. */
struct ration_call {
    const char *api_key;
    const char *holder;
    const char *key_id;
    const char *org;
    const char *plan;
    const char *subscription;
    bool invalid_key;
    const char *ip;
    const char *method;
    const char *path;
    const struct ration_attribute *attributes;
    size_t attribute_count;
    const struct ration_cost *costs;
    size_t cost_count;
    const char *request_id;
    const char *idempotency_key; /* the library's own retries are safe without one */
    bool omit_response;
    uint64_t charged_at_ms; /* for a refund: decided_at_ms of the charge */
};

enum ration_outcome {
    RATION_NO_ANSWER,
    RATION_ALLOWED,
    RATION_RATE_LIMITED,
    RATION_SUBSCRIPTION_REQUIRED,
    RATION_UNAUTHENTICATED,
    RATION_COST_TOO_LARGE,
    RATION_FORBIDDEN,
    RATION_MALFORMED,
    RATION_STORE_AWAY, /* a replica that is set to refuse while Valkey is away */
    RATION_OUT_OF_CREDIT
};

struct ration_limit {
    const char *name;
    uint64_t limit;
    uint64_t remaining;
    uint64_t reset_ms;
    bool exceeded;
    bool shadow;
};

struct ration_header {
    const char *name;
    const char *value;
};

/* It is filled in whatever happens, and no string in it is NULL. */
struct ration_decision {
    bool allowed;    /* the verdict to act on */
    bool degraded;   /* Valkey was away, so a replica decided from what it last knew */
    unsigned status; /* for the gateway's client; with an error 400, 500, 503, or 200 if open */
    enum ration_error error;
    enum ration_outcome outcome;
    uint64_t retry_after_ms;
    uint64_t decided_at_ms;
    const struct ration_limit *limits;
    size_t limit_count;
    const struct ration_header *headers; /* for the gateway's client, allowed or not */
    size_t header_count;
    const char *body; /* for the gateway's client, when not allowed */
    const char *holder;
    const char *key_id;
    const char *plan;
    const char *reason; /* for your log: why it was refused, or what went wrong */
    void *memory;       /* the library's own */
};

/* More of a decision, which lasts as that does; "" if there is none. A Charge or Refund needs the
 * org too. A limit per org takes the org's plan, which may not be the decision's. */
RATION_API const char *ration_decision_org(const struct ration_decision *decision);
RATION_API const char *ration_decision_receipt(const struct ration_decision *decision);
RATION_API const char *ration_limit_plan(const struct ration_decision *decision, size_t index);

/* Connects on first use. Returns NULL, and a constant text in `*problem` unless that is NULL, if
 * the options are wrong. `options` may be NULL. */
RATION_API ration_client *ration_open(const struct ration_options *options, const char **problem);
/* Calls in flight end with RATION_FAILED. */
RATION_API void ration_close(ration_client *client);

/* Blocking calls. Each returns the decision's error. Release every decision. */

RATION_API enum ration_error ration_check(ration_client *client, const struct ration_call *call,
                                          struct ration_decision *decision);
RATION_API enum ration_error ration_consume(ration_client *client, const struct ration_call *call,
                                            struct ration_decision *decision);
RATION_API enum ration_error ration_charge(ration_client *client, const struct ration_call *call,
                                           struct ration_decision *decision);
RATION_API enum ration_error ration_refund(ration_client *client, const struct ration_call *call,
                                           struct ration_decision *decision);
/* Up to 1,000 calls. A malformed one has its error in its own decision alone. */
RATION_API enum ration_error ration_consume_batch(ration_client *client,
                                                  const struct ration_call *calls, size_t count,
                                                  struct ration_decision *decisions);
RATION_API void ration_release(struct ration_decision *decision);

/* For an event loop: start any number of calls, and call ration_process whenever ration_fd is
 * readable. Deadlines make it readable too. */

enum ration_rpc {
    RATION_CHECK,
    RATION_CONSUME,
    RATION_CHARGE,
    RATION_REFUND,
    RATION_CONSUME_BATCH
};

/* The decisions last until it returns. It may start calls, but may not block on the client or close
 * it. */
typedef void ration_callback(void *context, const struct ration_decision *decisions, size_t count);

/* `count` is 1 unless it is a batch. On RATION_OK, the callback runs exactly once, inside a later
 * ration_process, blocking call or ration_close; otherwise never. */
RATION_API enum ration_error ration_start(ration_client *client, enum ration_rpc rpc,
                                          const struct ration_call *calls, size_t count,
                                          ration_callback *callback, void *context);
/* The same for the client's whole life; -1 if the process is out of descriptors. */
RATION_API int ration_fd(ration_client *client);
RATION_API void ration_process(ration_client *client);

/* For a request that has a receipt: its true cost. Zero what you do not set. */
struct ration_settlement {
    const char *receipt;
    const struct ration_cost *costs; /* its totals so far */
    size_t cost_count;
    bool keep_open; /* it is still running */
    bool release;   /* it has ended, but its cost is for someone else to report */
};

enum ration_settled {
    RATION_NOT_SETTLED, /* there was an error; it is safe to try again */
    RATION_SETTLED,
    RATION_ALREADY_SETTLED, /* perhaps by the library's own first try */
    RATION_UNKNOWN_RECEIPT
};

/* Blocks. `result` may be NULL. */
RATION_API enum ration_error ration_settle(ration_client *client,
                                           const struct ration_settlement *settlement,
                                           enum ration_settled *result);

typedef void ration_settle_callback(void *context, enum ration_error error,
                                    enum ration_settled result);

/* As ration_start. The callback may be NULL. */
RATION_API enum ration_error ration_start_settle(ration_client *client,
                                                 const struct ration_settlement *settlement,
                                                 ration_settle_callback *callback, void *context);

/* For programs that call a limited API. These need no client, and any thread may use them. */

struct ration_backoff {
    uint32_t first_ms;  /* the first wait, which then doubles */
    uint32_t cap_ms;    /* where doubling stops; 0 for no cap */
    uint32_t jitter_ms; /* up to this much is added at random */
    uint32_t max_tries; /* the first one included */
};

/* Whether to try again after `tries` tries, the last of which got `status`: only on 429 and 5xx.
 * If so, sets a wait that is never less than `retry_after`, the header's value or NULL. */
RATION_API bool ration_should_retry(const struct ration_backoff *backoff, uint32_t tries,
                                    long status, const char *retry_after, uint64_t *wait_ms);

/* How long to pause before the next request, given the RateLimit header's value or NULL. It is 0
 * while every limit has more than `low` left; below that, what is left is spread over its time. */
RATION_API uint64_t ration_pause_ms(const char *ratelimit, uint64_t low);

#ifdef __cplusplus
}
#endif

#endif
