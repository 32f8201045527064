/* The flags of `ration serve`, read and checked. */
#pragma once

#include "command/valkey_flags.h"
#include "daemon/reloader.h"

extern const struct flag serve_flags[];
extern const struct flag replica_flags[];

struct settings {
    const char *data_path;
    const char *paths[WATCHED_COUNT]; /* NULL where there is no such file */
    bool makes_token[ACCESS_OPEN]; /* its file is the server's own, to be made if it is missing */
    struct listeners listeners;    /* the first is for HTTP */
    struct address_ranges trusted_peers;
    uint64_t thread_count;
    uint64_t max_memory_bytes;
    uint64_t activity_bytes;
    uint64_t event_bytes;
    const char *webhook_url; /* NULL for none */
    const char *webhook_secret_path;

    struct valkey_target valkey; /* with no host for a single server */
    uint64_t valkey_timeout_ms;  /* 0 if it is not given */
    bool refuses_in_doubt;
};

/* Also sets the log's style. False after a usage error. Either way, release `valkey.identity`. */
bool settings_read(const struct arguments *arguments, struct settings *settings);
