#include "daemon/settings.h"

#include "base/log.h"
#include "base/memory.h"
#include "command/policy_file.h"
#include "fleet/replica.h"

#include <limits.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

struct server {
    struct arena *arena;
    struct settings settings;

    struct folder folder;
    struct clock clock;
    struct local_store local;
    struct directory directory;
    struct registry registry;
    struct account_store local_accounts;
    struct reloads reloads;
    struct replica replica;

    struct service service;
    struct network network;
    struct reloader reloader;
};

static bool make_token_files(const struct settings *settings)
{
    for (size_t access = 0; access < ACCESS_OPEN; access++) {
        const char *path = settings->paths[WATCHED_TOKENS + access];
        int error = settings->makes_token[access] ? token_file_ensure(path) : 0;
        if (error) {
            log_error("cannot write %s: %s", path, strerror(error));
            return false;
        }
    }
    if (settings->makes_token[ACCESS_GATEWAY])
        log_info(
            "gateways have to send the token in %s. `ration token` prints it; for a container, "
            "`docker exec CONTAINER ration token`",
            settings->paths[WATCHED_TOKENS + ACCESS_GATEWAY]);
    return true;
}

static void init_fleet(struct server *server)
{
    struct settings *settings = &server->settings;
    struct fleet_settings fleet = {
        .target = &settings->valkey,
        .timeout_ms =
            settings->valkey_timeout_ms ? settings->valkey_timeout_ms : USUAL_VALKEY_TIMEOUT_MS,
        .follows_deadlines = !settings->valkey_timeout_ms,
        .refuses_in_doubt = settings->refuses_in_doubt,
        .max_cache_bytes = settings->max_memory_bytes / 2,
        .max_queued_bytes = settings->max_memory_bytes / 8 / settings->thread_count,
    };
    fleet_init(&server->replica.fleet, fleet, &server->local);
}

static bool join_fleet(struct server *server)
{
    struct service *service = &server->service;
    if (!folder_is_replicas(&server->folder) &&
        (server->registry.record_count || usage_total_bytes(&server->local.counters->usage))) {
        log_error("%s holds a single server's budgets or accounts. Move them with `ration "
                  "migrate`, or use an empty --data folder",
                  server->settings.data_path);
        return false;
    }
    struct replica *replica = service->replica = &server->replica;
    service->archiver.peers = &replica->archive_sync.peers;
    service->store = fleet_store(&replica->fleet);
    service->accounts = &replica->accounts.store;
    return replica_open(replica, &server->registry) && replica_join(replica);
}

static bool load_state(struct server *server)
{
    struct service *service = &server->service;
    bool is_replica = server->settings.valkey.host;
    if (!registry_load(&server->registry, &server->directory, &server->folder))
        return false;
    /* A replica has half for the values that it knows, and half for its backlogs. */
    local_store_init(&server->local, server->settings.max_memory_bytes / (is_replica ? 2 : 1),
                     &server->clock, server->folder.secret);
    if (is_replica)
        init_fleet(server);
    if (!archive_open(&service->archiver.archive, folder_file(&server->folder, ARCHIVE_FOLDER), 0,
                      server->settings.event_bytes) ||
        (server->settings.webhook_url &&
         !webhook_open(&service->webhook, &service->archiver, server->settings.webhook_url,
                       server->settings.webhook_secret_path)))
        return false;
    tracer_open(&service->tracer);
    service->journal = journal_writer_start(
        &server->folder, (struct journaled){server->local.counters, server->replica.fleet.cache},
        &server->clock);
    if (!service->journal)
        return false;
    server->local.ring = journal_writer_ring(service->journal);
    if ((is_replica && !join_fleet(server)) || !reloads_start(&server->reloads) ||
        !folder_upgrade(&server->folder))
        return false;
    service->started_at_ms = clock_now(&server->clock).wall_ms;
    service->activity =
        activity_start(folder_file(&server->folder, HISTORY_FOLDER), &server->clock,
                       server->settings.activity_bytes, server->settings.max_memory_bytes);
    if (service->activity && is_replica)
        activity_listen(service->activity, activity_sync_post, &server->replica.activity_sync);
    return service->activity;
}

static bool start_replica(struct server *server)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    const char *address =
        endpoint_format(server->arena, &server->network.listeners.items->endpoint);
    return replica_start(&server->replica,
                         arena_printf(server->arena, "%s%s", host, strrchr(address, ':')),
                         server->service.activity);
}

static bool listen_until_stopped(struct server *server)
{
    struct network *network = &server->network;
    struct arena *arena = server->arena;
    server->service.archiver.store = server->service.store;
    log_start_writer();
    bool is_started =
        reclaimer_start(&server->service.reclaimer, server->service.store, &server->directory) &&
        network_start(network) && (!server->service.replica || start_replica(server)) &&
        archiver_start(&server->service.archiver) && reloads_check_balances(&server->reloads) &&
        webhook_start(&server->service.webhook) && tracer_start(&server->service.tracer) &&
        reloader_start(&server->reloader);
    if (is_started) {
        log_info("ready: http=%s grpc=%s admin=%s threads=%zu tls=%s",
                 network_format_addresses(network, arena, PORT_HTTP),
                 network_format_addresses(network, arena, PORT_GRPC),
                 network_format_addresses(network, arena, PORT_ADMIN), network->thread_count,
                 server->reloader.paths[WATCHED_KEY] ? "on" : "off");
        sd_notify(0, "READY=1");
        network_accept_until(network, server->reloader.stop_fd);
        reloader_join(&server->reloader);
        sd_notify(0, "STOPPING=1");
        log_info("stopping");
    }
    replica_halt(&server->replica);
    archiver_stop(&server->service.archiver);
    network_stop(network);
    reclaimer_stop(&server->service.reclaimer);
    log_stop_writer();
    return is_started;
}

/* What is most often wrong comes first, and before anything is written. */
static bool run_server(struct server *server)
{
    server->directory.policy = policy_files_load(server->settings.paths[WATCHED_POLICY],
                                                 server->settings.paths[WATCHED_RATELIMIT], false);
    return server->directory.policy && reloader_load_certificates(&server->reloader) &&
           folder_open(&server->folder, server->settings.data_path, server->settings.valkey.host) &&
           make_token_files(&server->settings) && reloader_watch_tokens(&server->reloader) &&
           load_state(server) && listen_until_stopped(server);
}

static enum exit_code serve(const struct arguments *arguments)
{
    struct server server = {
        .arena = arguments->arena,
        .local_accounts = local_account_store(&server.registry),
        .reloads = {.registry = &server.registry,
                    .clock = &server.clock,
                    .archiver = &server.service.archiver},
        .service = {.directory = &server.directory,
                    .accounts = &server.local_accounts,
                    .reloads = &server.reloads,
                    .store = &server.local.store,
                    .local = &server.local,
                    .archiver = {.registry = &server.registry}},
        .network = {.service = &server.service},
        .reloader = {.network = &server.network, .paths = server.settings.paths},
    };
    const struct settings *settings = &server.settings;
    if (!settings_read(arguments, &server.settings)) {
        tls_identity_release(settings->valkey.identity);
        return EXIT_USAGE;
    }
    server.reloads.path =
        settings->paths[settings->paths[WATCHED_POLICY] ? WATCHED_POLICY : WATCHED_RATELIMIT];
    server.service.trusted_peers = settings->trusted_peers;
    server.service.requires_certificates = settings->paths[WATCHED_CLIENT_CA];
    server.network.listeners = settings->listeners;
    server.network.thread_count = settings->thread_count;
    reloader_block_signals();
    reloader_open(&server.reloader);
    bool is_clean = run_server(&server);

    struct service *service = &server.service;
    webhook_stop(&service->webhook);
    tracer_stop(&service->tracer);
    activity_stop(service->activity);
    if (service->replica) {
        if (service->activity)
            replica_leave(service->replica);
        replica_close(service->replica);
    }
    tls_identity_release(settings->valkey.identity);
    if (service->journal)
        is_clean &= journal_writer_stop(service->journal);
    fleet_free(&server.replica.fleet);
    archive_close(&service->archiver.archive);
    reloader_close(&server.reloader);
    directory_free(&server.directory);
    registry_free(&server.registry);
    local_store_free(&server.local);
    folder_close(&server.folder);
    reloads_free(&server.reloads);
    return is_clean ? EXIT_OK : EXIT_FAILED;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Answer gateways over gRPC and HTTP",
    .details =
        "Each flag can also come from the environment: --token-file from RATION_TOKEN_FILE.\n"
        "An ADDR is HOST:PORT or unix:PATH, or several with commas between.\n"
        "Beyond loopback, --http and --grpc need tokens or client\n"
        "certificates. SIGHUP reloads every file; SIGTERM stops it cleanly.\n\n"
        "Example:\n  ration serve --policy policy.yaml --data /var/lib/ration",
    .flags = {serve_flags, valkey_flags, replica_flags},
    .run = serve,
};
