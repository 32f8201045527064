/* The folder changes last, and at once, so a failure on the way loses nothing. */
#include "command/valkey_flags.h"

#include "base/log.h"
#include "base/timestamp.h"
#include "fleet/replica.h"
#include "store/journal_writer.h"

#include <stdio.h>
#include <unistd.h>

#define PATIENCE_MS (10 * SECOND_MS)

static const struct flag flags[] = {
    {"data", "DIR", "the stopped server's data folder (required)", true}, {0}};

struct migration {
    struct valkey_target target;
    struct folder folder;
    struct clock clock;
    struct local_store local;
    struct directory directory;
    struct registry registry;
    struct replica replica;
};

static bool fails(const char *problem)
{
    if (problem)
        log_error("cannot use Valkey at %s. The folder is as it was", problem);
    return problem;
}

/* The fleet takes over the server's secret and its steady time, in which its counters are written.
 */
static bool found_fleet(struct migration *migration)
{
    struct replica *replica = &migration->replica;
    struct blocking *valkey = &replica->for_directory;
    /* What an earlier try left there would outrank what the server has done since. */
    const redisReply *size = roster_size(valkey);
    if (size && size->integer) {
        log_error("replicas, or a migration that failed, have used this Valkey already. Migrate "
                  "into an empty one");
        return false;
    }
    struct request request = {.lane = HOME_LANE};
    request_add(&request, TEXT("TIME"));
    int64_t asked_ns = clock_boot_ns();
    const redisReply *time = blocking_call(valkey, &request);
    if (!size || !time)
        return !fails(valkey_problem(valkey->client));
    fleet_set_clock(&replica->fleet, time, asked_ns);
    replica->fleet.steady_shift_ms = replica->roster.identity->steady_shift_ms =
        clock_now(&migration->clock).steady_ms - fleet_now(&replica->fleet).wall_ms;
    if (!roster_beat(&replica->roster, valkey, NULL))
        return !fails(valkey_problem(valkey->client));
    const unsigned char *fleet_secret = replica->fleet.store.secret;
    bool is_ours = memcmp(fleet_secret, migration->folder.secret, SECRET_BYTES) == 0;
    if (!is_ours)
        log_error("a replica has just started on this Valkey. Migrate into an empty one");
    return is_ours;
}

/* As any replica keeps the balances and totals that it has written. */
static int keep_copies(struct migration *migration)
{
    struct journal_marks marks;
    struct buffer records = {0};
    for (size_t i = 0; i < SHARD_COUNT; i++)
        record_write_copies(&records, &migration->replica.fleet.cache->shards[i]);
    int error =
        journal_read_marks(&migration->folder, &marks)
            ? journal_commit(migration->folder.database, &marks, buffer_text(&records), &(bool){0})
            : MDB_CORRUPTED;
    buffer_free(&records);
    return error;
}

static bool move(struct migration *migration)
{
    struct replica *replica = &migration->replica;
    if (!found_fleet(migration) ||
        fails(account_sync_run(&replica->accounts, &replica->for_directory)))
        return false;
    int64_t counter_count = reconciler_upload(&replica->reconciler);
    if (counter_count < 0) {
        log_error("Valkey did not take all counters; it may be full. The folder is as it was");
        return false;
    }
    int error = roster_save(&replica->roster, journal_forget);
    if (error || (error = keep_copies(migration))) {
        log_error("cannot write in %s: %s", migration->folder.path, mdb_strerror(error));
        return false;
    }
    printf("Moved %ld counters and %zu stored records. %s is now a replica's folder.\n",
           counter_count, (size_t)migration->registry.record_count, migration->folder.path);
    return true;
}

static bool load_and_move(struct migration *migration)
{
    if (!registry_load(&migration->registry, &migration->directory, &migration->folder))
        return false;
    struct journal_writer *writer = journal_writer_start(
        &migration->folder, (struct journaled){.counters = migration->local.counters},
        &migration->clock);
    if (!writer || !journal_writer_stop(writer))
        return false;
    struct replica *replica = &migration->replica;
    fleet_init(&replica->fleet,
               (struct fleet_settings){&migration->target, .timeout_ms = PATIENCE_MS},
               &migration->local);
    bool is_moved = replica_open(replica, &migration->registry) && move(migration);
    replica_close(replica);
    fleet_free(&replica->fleet);
    return is_moved;
}

static enum exit_code migrate(const struct arguments *arguments)
{
    struct migration migration = {0};
    const char *data = flag_value(arguments, "data", NULL);
    enum exit_code code = EXIT_FAILED;
    if (!valkey_flags_read(arguments, &migration.target)) {
        code = EXIT_USAGE;
    } else if (!data || !migration.target.host) {
        code = usage_error(arguments, "it needs --data DIR and --valkey URL");
    } else if (access(arena_printf(arguments->arena, "%s/" DATABASE_FILE, data), F_OK) != 0) {
        log_error("%s is not a server's data folder", data);
    } else if (folder_open(&migration.folder, data, false)) {
        local_store_init(&migration.local, INT64_MAX, &migration.clock, migration.folder.secret);
        code = load_and_move(&migration) ? EXIT_OK : EXIT_FAILED;
    }
    local_store_free(&migration.local);
    directory_free(&migration.directory);
    registry_free(&migration.registry);
    folder_close(&migration.folder);
    tls_identity_release(migration.target.identity);
    return code;
}

const struct command migrate_command = {
    .name = "migrate",
    .summary = "Move a single server's budgets and accounts into Valkey",
    .details =
        "Stop the server first, and start no replica before this is done. The folder becomes that\n"
        "of a replica, so take a backup if you may want to go back.\n\n"
        "Example:\n  ration migrate --data /var/lib/ration --valkey redis://valkey.internal",
    .flags = {flags, valkey_flags},
    .run = migrate,
};
