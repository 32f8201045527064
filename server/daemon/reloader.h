/* Loads the policy, tokens and certificates, and loads them again when they change or on SIGHUP.
 * What cannot be loaded leaves the last good one in force. */
#pragma once

#include "daemon/watch.h"
#include "net/network.h"

enum watched_file {
    WATCHED_POLICY,
    WATCHED_RATELIMIT, /* a folder */
    WATCHED_TOKENS,    /* one for each kind of access */
    WATCHED_CERTIFICATE = WATCHED_TOKENS + ACCESS_OPEN,
    WATCHED_KEY,
    WATCHED_CLIENT_CA,
    WATCHED_COUNT,
};

struct reloader {
    /* Given by the caller. */
    struct network *network;
    const char *const *paths; /* by watched_file; NULL where there is no such file */

    struct watch watches[WATCHED_COUNT];
    bool is_policy_due;
    bool is_policy_being_written;
    bool is_disk_stalled;
    pthread_t thread;
    int stop_fd; /* becomes readable on SIGTERM or SIGINT */
};

/* Call this before any thread starts, so that signals go to the reloader's alone. */
void reloader_block_signals(void);

/* Starts to watch all but the tokens, whose files may not be there yet. */
void reloader_open(struct reloader *reloader);
/* These log why they failed. */
bool reloader_watch_tokens(struct reloader *reloader); /* and loads them */
bool reloader_load_certificates(struct reloader *reloader);

/* Starts its thread, which ends by itself once it has made `stop_fd` readable. */
bool reloader_start(struct reloader *reloader);
void reloader_join(struct reloader *reloader);
void reloader_close(struct reloader *reloader);
