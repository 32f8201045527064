#include "api/reload.h"

#include "base/log.h"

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

void reload_policy(struct service *service, const struct buffer *source,
                   struct policy_report *report)
{
    struct policy *policy =
        source ? policy_parse(service->policy_path, buffer_text(source), report) : NULL;
    if (!policy) {
        note_failure(service, buffer_string(&report->lines));
        return;
    }
    pthread_mutex_lock(&service->control);
    struct policy *old = atomic_exchange(&service->directory.policy, policy);
    service->reloads.error.size = 0;
    service->reloads.success_count++;
    service->reloads.loaded_at_ms = clock_now(&service->clock).wall_ms;
    pthread_mutex_unlock(&service->control);
    log_info("reloaded the policy: version %s", policy->version.data);
    service->quiesce(service);
    policy_free(old);
}
