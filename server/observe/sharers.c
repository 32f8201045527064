#include "observe/sharers.h"

#include "base/log.h"
#include "base/timestamp.h"
#include "decide/cells.h"

#include <stdio.h>

void sharers_note(struct sharers *sharers, const struct decision *decision,
                  const struct match *match)
{
    const struct cell *cell = match->cell;
    pthread_mutex_lock(&sharers->lock);
    struct sharer *sharer = sharers->latest, *end = sharer + MAX_NAMED_SHARERS, *oldest = sharer;
    for (; sharer < end && memcmp(&sharer->key, &cell->key, sizeof cell->key) != 0; sharer++)
        if (sharer->expires_ms < oldest->expires_ms)
            oldest = sharer;
    if (sharer == end) {
        sharer = oldest;
        *sharer = (struct sharer){cell->key, cell->label.owner, match->sharing, .expires_ms = 0};
        snprintf(sharer->who, sizeof sharer->who, "%.*s",
                 TEXT_ARG(match_describe_sharers(decision, match)));
        snprintf(sharer->limit, sizeof sharer->limit, "%.*s", TEXT_ARG(match->limit->name));
    }
    if (sharer->expires_ms <= decision->now.steady_ms)
        log_warning("memory is short, so the limit \"%s\" has one shared budget for %s",
                    sharer->limit, sharer->who);
    sharer->expires_ms = decision->now.steady_ms + SHARER_KEPT_MS;
    pthread_mutex_unlock(&sharers->lock);
}

void sharers_forget(struct sharers *sharers, uint64_t owner)
{
    pthread_mutex_lock(&sharers->lock);
    for (size_t i = 0; i < MAX_NAMED_SHARERS; i++)
        if (sharers->latest[i].owner == owner)
            sharers->latest[i].expires_ms = 0;
    pthread_mutex_unlock(&sharers->lock);
}

size_t sharers_list(struct sharers *sharers, uint64_t steady_ms,
                    struct sharer list[MAX_NAMED_SHARERS])
{
    size_t count = 0;
    pthread_mutex_lock(&sharers->lock);
    for (size_t i = 0; i < MAX_NAMED_SHARERS; i++) {
        const struct sharer *sharer = &sharers->latest[i];
        bool is_news = sharer->expires_ms > steady_ms;
        for (size_t j = 0; is_news && j < count; j++)
            is_news =
                strcmp(list[j].who, sharer->who) != 0 || strcmp(list[j].limit, sharer->limit) != 0;
        if (is_news)
            list[count++] = *sharer;
    }
    pthread_mutex_unlock(&sharers->lock);
    return count;
}
