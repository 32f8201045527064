#include "service/reload.h"

#include "base/log.h"
#include "manage/impact.h"

static void note_failure(struct service *service, const char *lines)
{
    pthread_mutex_lock(&service->control);
    service->reloads.error.size = 0;
    buffer_add_string(&service->reloads.error, lines);
    service->reloads.failure_count++;
    pthread_mutex_unlock(&service->control);
    log_report(LOG_ERROR, lines);
    log_error("the policy was not reloaded; version %s stays in force",
              directory_policy(&service->directory)->version.data);
}

void reload_note_unfinished(struct service *service)
{
    struct arena arena = {0};
    note_failure(service, arena_printf(&arena, "%s: error: the file is still being written\n",
                                       service->policy_path));
    arena_free(&arena);
}

bool reload_fits(struct service *service, const struct policy *policy, struct policy_report *report)
{
    struct arena arena = {0};
    struct findings orphans = {.arena = &arena}, hidden = orphans;
    uint64_t wall_ms = clock_now(&service->clock).wall_ms;
    impact_orphans(&orphans, &service->directory, policy, wall_ms);
    for (size_t i = 0; i < orphans.count; i++)
        buffer_printf(&report->lines, "%s: error: %.*s\n", service->policy_path,
                      TEXT_ARG(from_wire(orphans.lines[i])));
    if (orphans.count)
        buffer_printf(
            &report->lines,
            "%s: keep what they name in the policy until those stored records are changed\n",
            service->policy_path);
    else
        impact_hidden(&hidden, &service->directory, policy, wall_ms);
    for (size_t i = 0; i < hidden.count; i++)
        log_report(LOG_WARNING, (const char *)hidden.lines[i].data);
    arena_free(&arena);
    return !orphans.count;
}

void reload_policy(struct service *service, const struct buffer *source,
                   struct policy_report *report)
{
    struct policy *policy =
        source ? policy_parse(service->policy_path, buffer_text(source), report) : NULL;
    pthread_mutex_lock(&service->control);
    if (!policy || !reload_fits(service, policy, report)) {
        pthread_mutex_unlock(&service->control);
        policy_free(policy);
        note_failure(service, buffer_string(&report->lines));
        return;
    }
    struct policy *old = atomic_exchange(&service->directory.policy, policy);
    service->reloads.error.size = 0;
    service->reloads.success_count++;
    service->reloads.loaded_at_ms = clock_now(&service->clock).wall_ms;
    pthread_mutex_unlock(&service->control);
    log_info("reloaded the policy: version %s", policy->version.data);
    service->quiesce(service);
    policy_free(old);
}
