/* A client's state, and the engine that moves its requests along. */
#pragma once

#include "channel.h"

struct server {
    char *authority;
    struct target target;
    unsigned failures; /* in a row */
    uint64_t retry_at_ms;
};

struct ration_client {
    struct server *servers;
    size_t server_count;
    char *authorization;
    char *server_name;
    gnutls_certificate_credentials_t credentials;
    uint32_t timeout_ms;
    bool fail_open;
    uint8_t id[CLIENT_ID_BYTES];
    uint64_t next_sequence;

    size_t current; /* the server in use, or the next to try */
    bool is_open;
    struct channel channel;

    uint64_t silent_since_ms; /* while something is awaited */
    char last_problem[REASON_BYTES];

    /* Each in the order of their deadlines. */
    struct request_list sent;
    struct request_list waiting;
    struct request_list ended;
    bool is_advancing;

    struct readiness *readiness; /* made by ration_fd */
};

uint64_t ration_now_ms(void);

void ration_engine_add(ration_client *client, struct request *request);
/* Does all that needs no waiting, and runs callbacks. It reads only if `may_read`. */
void ration_engine_advance(ration_client *client, bool may_read);
/* What it waits for: a descriptor, -1 if none, and a time, UINT64_MAX if none. */
struct pollfd ration_engine_wait(const ration_client *client, uint64_t *until_ms);
/* Ends every request and the connection. */
void ration_engine_stop(ration_client *client);

/* Brings the descriptor of ration_fd in line with what the engine waits for. */
void ration_readiness_update(ration_client *client);
/* Makes that descriptor readable. */
void ration_readiness_signal(ration_client *client);
void ration_readiness_free(struct readiness *readiness);
