#include "command/command.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/timestamp.h"
#include "command/policy_file.h"
#include "input/account_file.h"
#include "replay/simulation.h"
#include "replay/summary.h"
#include "replay/traces.h"
#include "rpc/rpc.h"
#include "wire/json.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Apache logs a request when it ends, under the time that it began. */
#define MAX_DISORDER_MS (10 * MINUTE_MS)

static const struct flag flags[] = {
    {"policy", "FILE", "the policy to decide by (required)", false},
    {"accounts", "FILE", "stored accounts, as `ration export` prints them", false},
    {"summary", NULL, "print who would be refused by which limit, not each decision", false},
    {"compare", "FILE", "summarise a second policy beside the first", false},
    {"top", "N", "callers to list in a summary (20)", false},
    {"json", NULL, "print the summary as JSON", false},
    {0},
};

struct replay {
    struct traces traces;
    struct simulation simulations[MAX_COMPARED];
    size_t simulation_count;
    struct summary *summary; /* NULL to print each decision */
    uint64_t unread_count;
    uint64_t line_count;
    bool has_read_a_log;
    struct buffer out;
};

static void print_line(struct replay *replay, const void *reply, const char *problem)
{
    replay->out.size = 0;
    if (problem)
        rpc_write_error(&replay->out, RPC_INVALID_ARGUMENT, problem);
    else
        json_encode(&replay->out, reply);
    buffer_add_char(&replay->out, '\n');
    fwrite(replay->out.data, 1, replay->out.size, stdout);
}

/* Without a summary it prints a line too, so that answers stay in step with calls. */
static void note_unread(struct replay *replay, struct trace *trace, const char *problem)
{
    uint64_t number = trace->lines.number;
    if (++replay->unread_count <= MAX_REPORTED_LINES)
        lines_complain(&trace->lines, number, problem);
    if (replay->summary)
        summary_add_unread(replay->summary, replay->traces.count == 1 ? number : 0);
    else
        print_line(replay, NULL, arena_printf(&trace->arena, "line %lu: %s", number, problem));
}

/* A reload is part of the trace, so it replaces the first policy alone. */
static bool reload(struct replay *replay, struct trace *trace)
{
    const char *name = trace->step.policy.data;
    struct policy *policy = policy_file_load(
        *name == '/' ? name : arena_printf(&trace->arena, "%s/%s", trace->folder, name), true);
    simulation_advance(&replay->simulations[0], trace->step.at_ms);
    const char *orphan =
        policy ? simulation_find_orphan(&replay->simulations[0], &trace->arena, policy) : NULL;
    if (orphan) {
        lines_complain(&trace->lines, trace->lines.number, orphan);
        policy_free(policy);
        policy = NULL;
    }
    if (policy)
        directory_set_policy(&replay->simulations[0].directory, policy);
    else
        lines_complain(&trace->lines, trace->lines.number,
                       "the policy was not reloaded; the last good one stays in force");
    return policy;
}

static void decide(struct replay *replay, struct trace *trace)
{
    const struct trace_step *step = &trace->step;
    if (replay->summary && step->call)
        step->call->omit_response = true;
    for (size_t i = 0; i < replay->simulation_count; i++) {
        const struct decision *decision =
            simulation_decide(&replay->simulations[i], &trace->arena, step);
        if (decision->problem) {
            note_unread(replay, trace, decision->problem);
            return;
        }
        if (replay->summary)
            summary_add(replay->summary, i, decision);
        else
            print_line(replay, &decision->reply, NULL);
    }
}

static void settle(struct replay *replay, struct trace *trace)
{
    for (size_t i = 0; i < replay->simulation_count; i++) {
        const struct settlement *settlement =
            simulation_settle(&replay->simulations[i], &trace->arena, &trace->step);
        if (settlement->problem) {
            note_unread(replay, trace, settlement->problem);
            return;
        }
        if (!replay->summary)
            print_line(replay, &settlement->reply, NULL);
    }
}

static void grant(struct replay *replay, struct trace *trace)
{
    for (size_t i = 0; i < replay->simulation_count; i++) {
        Ration__V1__Granted granted;
        const char *problem =
            simulation_grant(&replay->simulations[i], &trace->arena, &trace->step, &granted);
        /* A policy that is only compared may have no such balance. */
        if (problem && !i) {
            note_unread(replay, trace, problem);
            return;
        }
        if (!replay->summary)
            print_line(replay, &granted, NULL);
    }
}

static bool asks_for_address(const struct policy *policy)
{
    for (const struct limit *limit = policy->limits; limit < policy->limits + policy->limit_count;
         limit++)
        if (limit_counts_by(limit, PER_IP) || (limit->when && limit->when->addresses.count) ||
            (limit->unless && limit->unless->addresses.count))
            return true;
    return false;
}

static void note_what_logs_lack(const struct policy *policy)
{
    for (const struct limit *limit = policy->limits; limit < policy->limits + policy->limit_count;
         limit++)
        if (limit->algorithm == &concurrency)
            log_warning("a log does not say how long requests ran, so the limit %s refuses none",
                        limit->name.data);
        else if (limit_counts_by(limit, PER_ATTRIBUTE) ||
                 (limit->when && limit->when->attribute_count) ||
                 (limit->unless && limit->unless->attribute_count) || !limit->counts_requests)
            log_warning("a log has no attributes or costs, so the limit %s sees only those that "
                        "keys and the policy give",
                        limit->name.data);
}

/* Returns why deciding the step would mislead, or NULL. */
static const char *check_step(struct replay *replay, const struct trace_step *step)
{
    for (size_t i = 0; step->request && i < replay->simulation_count; i++) {
        const struct policy *policy = replay->simulations[i].directory.policy;
        if (!replay->has_read_a_log)
            note_what_logs_lack(policy);
        if (!step->has_forwarded_for &&
            forwarded_is_trusted(&policy->forward_auth, step->request->source) &&
            asks_for_address(policy))
            return "its client is a trusted proxy, and the log has no X-Forwarded-For";
    }
    /* The clock never goes back, so a summary would count refusals that never were. */
    if (replay->summary &&
        step->at_ms + MAX_DISORDER_MS < replay->simulations[0].clock.manual.wall_ms)
        return "its time is long before that of an earlier line; name each log as a file of its "
               "own";
    return NULL;
}

static bool replay_lines(struct replay *replay)
{
    bool has_reloaded_all = true;
    for (struct trace *trace; (trace = traces_next(&replay->traces)); replay->line_count++) {
        const char *problem = trace->problem ? trace->problem : check_step(replay, &trace->step);
        replay->has_read_a_log |= !trace->problem && trace->step.request;
        if (problem)
            note_unread(replay, trace, problem);
        else if (trace->step.policy.size)
            has_reloaded_all &= reload(replay, trace);
        else
            (trace->step.settlement ? settle : trace->step.grant ? grant : decide)(replay, trace);
    }
    if (replay->unread_count)
        log_error("%lu of %lu lines could not be read", replay->unread_count, replay->line_count);
    return has_reloaded_all && !replay->unread_count;
}

/* Of two results, the one with problems counts. */
static const ImportResult *import_batch(void *context, struct arena *arena, const Records *batch)
{
    struct replay *replay = context;
    ImportResult *result = NULL;
    for (size_t i = 0; i < replay->simulation_count && !(result && result->n_problems); i++) {
        result = message_new(arena, &DESCRIPTOR_OF(import_result));
        simulation_import(&replay->simulations[i], arena, batch, (uint64_t)time(NULL) * SECOND_MS,
                          result);
    }
    return result;
}

static bool load(struct replay *replay, const char *const *policies, const char *accounts)
{
    for (size_t i = 0; i < MAX_COMPARED && policies[i]; i++) {
        struct policy *policy = policy_file_load(policies[i], true);
        if (!policy)
            return false;
        simulation_init(&replay->simulations[replay->simulation_count++], policy);
    }
    struct account_file file = {accounts, .import = import_batch, .context = replay};
    bool is_loaded = !accounts || (account_file_import(&file) && !file.skipped_count);
    if (file.skipped_count)
        log_error("nothing was replayed, since %lu accounts do not fit the policy",
                  file.skipped_count);
    return is_loaded;
}

static enum exit_code run(const struct arguments *arguments)
{
    const char *paths[MAX_COMPARED] = {flag_value(arguments, "policy", NULL),
                                       flag_value(arguments, "compare", NULL)};
    uint64_t top = 20;
    if (!paths[0])
        return usage_error(arguments, "it needs --policy FILE");
    if (!flag_number(arguments, "top", 0, UINT32_MAX, &top))
        return EXIT_USAGE;

    struct replay replay = {0};
    if (paths[1] || flag_value(arguments, "summary", NULL))
        replay.summary = summary_create(paths, paths[1] ? 2 : 1);
    bool is_open = load(&replay, paths, flag_value(arguments, "accounts", NULL)) &&
                   traces_open(&replay.traces, arguments->arena, arguments->operands,
                               arguments->operand_count, replay.summary || !isatty(STDOUT_FILENO));
    bool is_clean = is_open && replay_lines(&replay);
    bool is_read = traces_close(&replay.traces) && is_open;
    if (is_read && replay.summary)
        summary_print(replay.summary, top, flag_value(arguments, "json", NULL));

    summary_free(replay.summary);
    for (size_t i = 0; i < replay.simulation_count; i++)
        simulation_free(&replay.simulations[i]);
    buffer_free(&replay.out);
    return is_clean && is_read ? EXIT_OK : EXIT_FAILED;
}

const struct command replay_command = {
    .name = "replay",
    .operands = "[FILE...]",
    .max_operands = MAX_REPLAYED_FILES,
    .summary = "Run a trace or an access log through a policy, storing nothing",
    .details =
        "Each FILE, gzipped or not, or else standard input, is an access log of nginx, Apache, "
        "Caddy,\n"
        "Traefik or Envoy, or JSON Lines such as\n"
        "  {\"at_ms\":0,\"consume\":{\"holder\":\"alice\"}}     (or check, charge, refund)\n"
        "  {\"at_ms\":0,\"settle\":{\"receipt\":\"r1\"}}        (the request_id of a consume)\n"
        "  {\"at_ms\":0,\"policy\":\"next.yaml\"}             (a reload)\n"
        "Files are merged by time. Each call prints its decision as one line of JSON. A line\n"
        "that cannot be read is reported by its number, and makes the exit code 1.\n\n"
        "Example:\n  ration replay --policy now.yaml --compare next.yaml access.log*",
    .flags = {flags},
    .run = run,
};
