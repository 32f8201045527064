#include "daemon/settings.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/log.h"
#include "base/memory.h"
#include "command/token_files.h"
#include "daemon/machine.h"
#include "net/endpoint.h"

#define MIN_MEMORY_BYTES MIB
#define USUAL_ACTIVITY_BYTES (1024 * MIB)
#define USUAL_EVENT_BYTES (1024 * MIB)

#define MAX_VALKEY_TIMEOUT_MS 60000

const struct flag serve_flags[] = {
    {"policy", "FILE", "the policy; edits apply while it runs", true},
    {"ratelimit-config", "DIR", "envoyproxy/ratelimit's files, beside the policy or in its place",
     true},
    {"data", "DIR", "the folder for its state, made if missing (required)", true},
    {"http", "ADDR", "Connect, forward auth and /readyz (127.0.0.1:" USUAL_HTTP_PORT ")", true},
    {"grpc", "ADDR", "gRPC, and Envoy's services (127.0.0.1:" USUAL_GRPC_PORT ")", true},
    {"admin", "ADDR", "the admin API, dashboard and metrics (127.0.0.1:" USUAL_ADMIN_PORT ")",
     true},
    {"threads", "N", "threads that decide (one for each CPU)", true},
    {"max-memory", "SIZE", "the cap on counters (half of the memory available)", true},
    {"activity-disk", "SIZE", "the disk budget for seven days of activity (1GiB)", true},
    {"events-disk", "SIZE", "the disk budget for 400 days of events (1GiB)", true},
    {"token-file", "FILE", "gateways' bearer tokens, one a line", true},
    {"make-token", NULL, "beyond loopback and without that file, make and use DIR/gateway.token",
     true},
    {"trust", "CIDR,...", "peers that may ask about those files' domains without a token", true},
    {"admin-token-file", "FILE", "admin tokens (DIR/admin.token, made if missing)", true},
    {"metrics-token-file", "FILE", "tokens for /metrics alone (DIR/metrics.token, likewise)", true},
    {"tls-cert", "FILE", "serve TLS on every port, with this PEM certificate chain", true},
    {"tls-key", "FILE", "its private key", true},
    {"tls-client-ca", "FILE", "require client certificates from these CAs", true},
    {"webhook-url", "URL", "POST each event there", true},
    {"webhook-secret-file", "FILE", "the secrets that sign them, one a line", true},
    {"log-format", "text|json", "the form of the log on standard error (text)", true},
    {0},
};

const struct flag replica_flags[] = {
    {"valkey-timeout", "MS", "how long Valkey may leave a call waiting (its deadline, or 150)",
     true},
    {"valkey-fallback", "share|refuse",
     "whether it then gets this replica's share, or a 503 (share)", true},
    {0},
};

static void use_token_file(const struct arguments *arguments, struct settings *settings,
                           enum access access)
{
    settings->paths[WATCHED_TOKENS + access] = token_file_path(arguments, access);
    settings->makes_token[access] = !flag_value(arguments, token_files[access].flag, NULL);
}

static const char *add_listener(const struct arguments *arguments, struct settings *settings,
                                enum port port, const char *given)
{
    static const char *const usual_ports[PORT_COUNT] = {USUAL_HTTP_PORT, USUAL_GRPC_PORT,
                                                        USUAL_ADMIN_PORT};
    struct listener *listener =
        ARENA_PUSH(arguments->arena, settings->listeners.items, settings->listeners.count);
    *listener = (struct listener){.port = port, .fd = -1};
    const char *problem =
        endpoint_parse(arguments->arena, given, usual_ports[port], &listener->endpoint);
    bool is_guarded =
        settings->paths[WATCHED_TOKENS + ACCESS_GATEWAY] || settings->paths[WATCHED_CLIENT_CA];
    if (problem || port == PORT_ADMIN || is_guarded || endpoint_is_local(&listener->endpoint))
        return problem;
    if (!flag_value(arguments, "make-token", NULL) && !settings->trusted_peers.count)
        return "anyone who can reach it could spend every budget, so an address beyond loopback "
               "needs --token-file, --make-token or --tls-client-ca";
    use_token_file(arguments, settings, ACCESS_GATEWAY);
    return NULL;
}

static const char *read_endpoints(const struct arguments *arguments, struct settings *settings)
{
    for (enum port port = 0; port < PORT_COUNT; port++) {
        struct text rest = text_of(flag_value(arguments, port_names[port], ""));
        do {
            const char *given = arena_copy(arguments->arena, text_take_until(&rest, ',')).data;
            const char *problem = add_listener(arguments, settings, port, given);
            if (problem)
                return arena_printf(arguments->arena, "--%s %s: %s", port_names[port], given,
                                    problem);
        } while (rest.size);
    }
    return NULL;
}

static const char *read_trust(const struct arguments *arguments, struct settings *settings)
{
    struct address_ranges *ranges = &settings->trusted_peers;
    for (struct text rest = text_of(flag_value(arguments, "trust", "")); rest.size;) {
        struct text range = text_trim(text_take_until(&rest, ','));
        if (!address_range_parse(range, ARENA_PUSH(arguments->arena, ranges->items, ranges->count)))
            return arena_printf(arguments->arena,
                                "--trust: %s is not an address, or a range such as 10.0.0.0/8",
                                quoted(arguments->arena, range));
    }
    return ranges->count && !settings->paths[WATCHED_RATELIMIT]
               ? "--trust opens only the domains of --ratelimit-config, so it needs that"
               : read_endpoints(arguments, settings);
}

static const char *given_path(const struct arguments *arguments, const char *flag)
{
    const char *path = flag_value(arguments, flag, "");
    return *path ? path : NULL;
}

static const char *read_paths(const struct arguments *arguments, struct settings *settings)
{
    const char **paths = settings->paths;
    paths[WATCHED_POLICY] = given_path(arguments, "policy");
    paths[WATCHED_RATELIMIT] = given_path(arguments, "ratelimit-config");
    settings->data_path = given_path(arguments, "data");
    if (!(paths[WATCHED_POLICY] || paths[WATCHED_RATELIMIT]) || !settings->data_path)
        return "it needs --policy FILE and --data DIR; --ratelimit-config DIR can stand in for the "
               "first";
    paths[WATCHED_TOKENS + ACCESS_GATEWAY] = flag_value(arguments, "token-file", NULL);
    use_token_file(arguments, settings, ACCESS_ADMIN);
    use_token_file(arguments, settings, ACCESS_METRICS);
    paths[WATCHED_CERTIFICATE] = flag_value(arguments, "tls-cert", NULL);
    paths[WATCHED_KEY] = flag_value(arguments, "tls-key", NULL);
    paths[WATCHED_CLIENT_CA] = flag_value(arguments, "tls-client-ca", NULL);
    if (!paths[WATCHED_CERTIFICATE] != !paths[WATCHED_KEY] ||
        (paths[WATCHED_CLIENT_CA] && !paths[WATCHED_KEY]))
        return "TLS needs both --tls-cert and --tls-key";
    return read_trust(arguments, settings);
}

static const char *read_choices(const struct arguments *arguments, struct settings *settings)
{
    const char *log_format = flag_value(arguments, "log-format", "text");
    const char *fallback = flag_value(arguments, "valkey-fallback", "share");
    bool is_json = strcmp(log_format, "json") == 0;
    log_set_style(is_json ? LOG_JSON : LOG_TEXT);
    settings->refuses_in_doubt = strcmp(fallback, "refuse") == 0;
    if (!is_json && strcmp(log_format, "text") != 0)
        return "--log-format is text or json";
    if (!settings->refuses_in_doubt && strcmp(fallback, "share") != 0)
        return "--valkey-fallback is share or refuse";
    settings->webhook_url = flag_value(arguments, "webhook-url", NULL);
    settings->webhook_secret_path = flag_value(arguments, "webhook-secret-file", NULL);
    if (!settings->webhook_url != !settings->webhook_secret_path)
        return "a webhook needs both --webhook-url and --webhook-secret-file";
    return read_paths(arguments, settings);
}

bool settings_read(const struct arguments *arguments, struct settings *settings)
{
    *settings = (struct settings){
        .thread_count = MIN(machine_cpu_count(), MAX_THREADS),
        .max_memory_bytes = machine_memory_bytes() / 2,
        .activity_bytes = USUAL_ACTIVITY_BYTES,
        .event_bytes = USUAL_EVENT_BYTES,
    };
    const char *problem = read_choices(arguments, settings);
    if (problem)
        usage_error(arguments, "%s", problem);
    return !problem && flag_bytes(arguments, "activity-disk", MIB, &settings->activity_bytes) &&
           flag_bytes(arguments, "events-disk", MIB, &settings->event_bytes) &&
           flag_number(arguments, "threads", 1, MAX_THREADS, &settings->thread_count) &&
           flag_bytes(arguments, "max-memory", MIN_MEMORY_BYTES, &settings->max_memory_bytes) &&
           flag_number(arguments, "valkey-timeout", 1, MAX_VALKEY_TIMEOUT_MS,
                       &settings->valkey_timeout_ms) &&
           valkey_flags_read(arguments, &settings->valkey);
}
