#include "service/reclaimer.h"

#include "base/hash.h"
#include "base/log.h"
#include "decide/cells.h"
#include "ratelimit/config.h"

static bool remove_counters(struct store *store, const struct purge *purge, const char *whose)
{
    struct store_session *session = store_open(store, NULL);
    uint64_t count = 0;
    const char *problem = store->methods->purge(session, purge, &count);
    if (problem)
        log_warning("cannot yet remove the counters of %s: %s", whose, problem);
    else if (count)
        log_info("removed %lu counters of %s", count, whose);
    store_close(session);
    return !problem;
}

static void clear_removed_limits(struct reclaimer *reclaimer)
{
    if (!reclaimer->store->methods->memory(reclaimer->store).is_short)
        return;
    struct purge purge = {0};
    memset(purge.limits + 1, true, LIMIT_TAGS - 1);
    struct snapshot *snapshot = snapshot_pin(&reclaimer->directory->snapshots);
    const struct policy *policy = directory_policy(reclaimer->directory);
    uint64_t version = hash_text(policy->version, 0);
    for (size_t i = 0; i < policy->limit_count; i++)
        purge.limits[limit_tag(&policy->limits[i])] = false;
    for (size_t i = 0; policy->ratelimit && i < policy->ratelimit->rule_count; i++)
        purge.limits[limit_tag(&policy->ratelimit->rules[i]->limit)] = false;
    snapshot_unpin(snapshot);
    if (version != reclaimer->cleared_policy &&
        remove_counters(reclaimer->store, &purge, "removed limits"))
        reclaimer->cleared_policy = version;
}

static void clear_owners(struct reclaimer *reclaimer, struct text owners)
{
    struct purge purge = {0};
    memset(purge.limits + 1, true, LIMIT_TAGS - 1);
    while (take_integer(&owners, OWNER_BYTES, &purge.owner))
        if (!remove_counters(reclaimer->store, &purge, "a deleted account"))
            reclaimer_add_owner(reclaimer, purge.owner);
}

static uint64_t reclaim(void *context)
{
    struct reclaimer *reclaimer = context;
    pthread_mutex_lock(&reclaimer->lock);
    struct buffer owners = reclaimer->owners;
    reclaimer->owners = (struct buffer){0};
    pthread_mutex_unlock(&reclaimer->lock);
    clear_owners(reclaimer, buffer_text(&owners));
    buffer_free(&owners);
    clear_removed_limits(reclaimer);
    return SECOND_MS;
}

bool reclaimer_start(struct reclaimer *reclaimer, struct store *store, struct directory *directory)
{
    *reclaimer = (struct reclaimer){store, .directory = directory};
    return periodic_start(&reclaimer->periodic, "ration-reclaim", reclaim, reclaimer);
}

void reclaimer_stop(struct reclaimer *reclaimer)
{
    periodic_stop(&reclaimer->periodic);
    buffer_free(&reclaimer->owners);
}

void reclaimer_add_owner(struct reclaimer *reclaimer, uint64_t owner)
{
    pthread_mutex_lock(&reclaimer->lock);
    buffer_add_integer(&reclaimer->owners, owner, OWNER_BYTES);
    pthread_mutex_unlock(&reclaimer->lock);
}
