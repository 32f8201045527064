#include "service/reload.h"

#include "archive/report.h"
#include "base/log.h"

/* `error` is NULL for a success. */
static void note_result(struct reloads *reloads, const char *error)
{
    struct reload_status *status = &reloads->status;
    pthread_mutex_lock(&reloads->lock);
    arena_free(&reloads->error_arena);
    status->error = arena_copy(&reloads->error_arena, text_of(error));
    ++*(error ? &status->failure_count : &status->success_count);
    if (!error)
        status->loaded_at_ms = clock_now(reloads->clock).wall_ms;
    pthread_mutex_unlock(&reloads->lock);

    const char *version = directory_policy(reloads->registry->directory)->version.data;
    if (error) {
        log_report(LOG_ERROR, error);
        log_error("the policy was not reloaded; version %s stays in force", version);
    } else {
        log_info("reloaded the policy: version %s", version);
    }
}

void reload_note_unfinished(struct reloads *reloads, const char *path)
{
    struct arena arena = {0};
    note_result(reloads,
                arena_printf(&arena, "%s: error: the file is still being written\n", path));
    arena_free(&arena);
}

static void find_balances(struct reloads *reloads, const struct policy *policy,
                          struct findings *findings)
{
    struct archiver *archiver = reloads->archiver;
    struct report report = {&archiver->archive, NULL, findings->arena, policy};
    const char *problem =
        report_orphaned_balances(&report, archiver->store, reloads->registry->directory, findings);
    if (problem)
        findings_add(findings, "cannot tell whether it would orphan a balance: %s", problem);
}

void reloads_find_balances(struct reloads *reloads, const struct policy *policy,
                           struct findings *findings)
{
    const struct policy *old = directory_policy(reloads->registry->directory);
    bool drops_one = false;
    for (const struct limit *limit = old->limits; limit < old->limits + old->limit_count; limit++)
        drops_one |= limit->algorithm == &prepaid && !policy_find_identity(policy, limit->identity);
    if (drops_one && archiver_catch_up(reloads->archiver))
        find_balances(reloads, policy, findings);
    else if (drops_one)
        findings_add(findings,
                     "it drops a prepaid limit, whose balances cannot be checked just now");
}

static void report_findings(const struct reloads *reloads, const struct findings *findings,
                            struct policy_report *report)
{
    for (size_t i = 0; i < findings->count; i++)
        buffer_printf(&report->lines, "%s: error: %.*s\n", reloads->path,
                      TEXT_ARG(from_wire(findings->lines[i])));
}

bool reloads_check_balances(struct reloads *reloads)
{
    struct arena arena = {0};
    struct findings orphans = {.arena = &arena};
    struct policy_report report = {.lines = {.arena = &arena}};
    /* Among several, the others have long archived what this one had left. */
    if (!reloads->archiver->peers)
        archiver_catch_up(reloads->archiver);
    find_balances(reloads, directory_policy(reloads->registry->directory), &orphans);
    report_findings(reloads, &orphans, &report);
    log_report(LOG_ERROR, buffer_string(&report.lines));
    arena_free(&arena);
    return !orphans.count;
}

/* If the stored records fit, it logs the file's values that they hide. */
static bool fits(struct reloads *reloads, const struct policy *policy, struct policy_report *report)
{
    struct arena arena = {0};
    struct findings orphans = {.arena = &arena}, hidden = orphans;
    uint64_t wall_ms = clock_now(reloads->clock).wall_ms;
    impact_orphans(&orphans, reloads->registry->directory, policy, wall_ms);
    size_t record_count = orphans.count;
    reloads_find_balances(reloads, policy, &orphans);
    report_findings(reloads, &orphans, report);
    if (record_count)
        buffer_printf(
            &report->lines,
            "%s: keep what they name in the policy until those stored records are changed\n",
            reloads->path);
    if (!orphans.count)
        impact_hidden(&hidden, reloads->registry, policy, wall_ms);
    for (size_t i = 0; i < hidden.count; i++)
        log_report(LOG_WARNING, (const char *)hidden.lines[i].data);
    arena_free(&arena);
    return !orphans.count;
}

bool reloads_start(struct reloads *reloads)
{
    struct policy_report report = {0};
    bool is_fit = fits(reloads, directory_policy(reloads->registry->directory), &report);
    log_report(LOG_ERROR, buffer_string(&report.lines));
    buffer_free(&report.lines);
    reloads->status.loaded_at_ms = clock_now(reloads->clock).wall_ms;
    return is_fit;
}

void reloads_free(struct reloads *reloads)
{
    arena_free(&reloads->error_arena);
}

/* Writes go on while the stored accounts are checked. Only if one of them may not fit is the check
 * repeated, and then they wait. */
static bool switch_to(struct reloads *reloads, struct policy *policy, struct policy_report *report)
{
    struct registry *registry = reloads->registry;
    pthread_mutex_lock(&registry->writing);
    registry->next_policy = policy;
    registry->may_not_fit = false;
    pthread_mutex_unlock(&registry->writing);

    struct snapshot *snapshot = snapshot_pin(&registry->directory->snapshots);
    bool is_fit = fits(reloads, policy, report);
    snapshot_unpin(snapshot);

    pthread_mutex_lock(&registry->writing);
    registry->next_policy = NULL;
    is_fit = is_fit && (!registry->may_not_fit || fits(reloads, policy, report));
    if (is_fit)
        directory_set_policy(registry->directory, policy);
    pthread_mutex_unlock(&registry->writing);
    return is_fit;
}

void reload_policy(struct reloads *reloads, struct policy *policy, struct policy_report *report)
{
    bool is_fit = policy && switch_to(reloads, policy, report);
    if (!is_fit)
        policy_free(policy);
    note_result(reloads, is_fit ? NULL : buffer_string(&report->lines));
}

struct reload_status reloads_status(struct reloads *reloads, struct arena *arena)
{
    pthread_mutex_lock(&reloads->lock);
    struct reload_status status = reloads->status;
    status.error = arena_copy(arena, status.error);
    pthread_mutex_unlock(&reloads->lock);
    return status;
}
