#include "observe/activity.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/minute.h"
#include "observe/note.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_FEEDS (MAX_THREADS + 8) /* with the admin port's threads */
#define TICK_MS 50
/* In a flood, a caller takes up to a kilobyte here. */
#define CAP_BYTES_PER_CALLER 2560
/* Past this, the activity thread is stalled, and calls are only summed. */
#define MAX_FEED_BYTES (16 * MIB)
/* The more rows a save writes, the longer it is put off, so that it stays cheap under load. */
#define LEAST_SAVE_MS SECOND_MS
#define UNSAVED_ROWS_PER_MS 4

struct activity_feed {
    struct buffer noted; /* the deciding thread's own */
    uint64_t noted_calls[2];

    pthread_mutex_t lock; /* never held across anything slow */
    struct buffer handed;
    uint64_t unnoted_calls[2]; /* allowed and refused */
};

struct activity {
    struct database *database;
    const struct clock *clock;
    uint64_t max_disk_bytes;
    pthread_t thread;
    atomic_bool is_stopping;
    _Atomic uint64_t from_ms; /* its reach, for those who may not wait for the disk */
    _Atomic uint64_t allowed_from_ms;

    pthread_mutex_t lock; /* for what follows */
    struct activity_feed *feeds[MAX_FEEDS];
    size_t feed_count;
    struct buffer taken;
    struct minute minute;
    uint64_t saved_at_ms;
    activity_listener *listener;
    void *listener_context;
};

struct activity_feed *activity_add_feed(struct activity *activity)
{
    struct activity_feed *feed = must(malloc(sizeof *feed));
    *feed = (struct activity_feed){.lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&activity->lock);
    assert(activity->feed_count < MAX_FEEDS);
    activity->feeds[activity->feed_count++] = feed;
    pthread_mutex_unlock(&activity->lock);
    return feed;
}

void activity_note_spending(struct activity_feed *feed, const struct spending *spending)
{
    note_write_spending(&feed->noted, spending);
}

void activity_note(struct activity_feed *feed, const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    if (caller->org.size && !decision->is_repeat)
        note_write_spending(&feed->noted,
                            &(struct spending){caller->holder, caller->org, decision->now.wall_ms,
                                               decision->matches,
                                               decision->match_count + decision->unlimited_count});
    if (decision->action != ACTION_CONSUME || decision->is_repeat)
        return;
    note_write(&feed->noted, decision);
    feed->noted_calls[decision->reply.outcome != OUTCOME(ALLOWED)]++;
}

void activity_hand_over(struct activity_feed *feed)
{
    if (!feed->noted.size)
        return;
    pthread_mutex_lock(&feed->lock);
    if (feed->handed.size < MAX_FEED_BYTES) {
        buffer_add(&feed->handed, buffer_text(&feed->noted));
    } else {
        feed->unnoted_calls[0] += feed->noted_calls[0];
        feed->unnoted_calls[1] += feed->noted_calls[1];
    }
    pthread_mutex_unlock(&feed->lock);
    feed->noted.size = feed->noted_calls[0] = feed->noted_calls[1] = 0;
}

static void note_reach(struct activity *activity)
{
    struct history_reach reach;
    if (history_read_reach(activity->database, &reach) == 0) {
        activity->from_ms = reach.from_ms;
        activity->allowed_from_ms = reach.allowed_from_ms;
    }
}

struct history_reach activity_reach(const struct activity *activity)
{
    return (struct history_reach){activity->from_ms, activity->allowed_from_ms};
}

int activity_merge(struct activity *activity, struct history_entry *entries, size_t count,
                   struct text bookmark)
{
    int error = history_add(activity->database, entries, count, clock_now(activity->clock).wall_ms,
                            activity->max_disk_bytes, bookmark);
    if (error)
        log_warning("cannot write activity: %s", mdb_strerror(error));
    else
        note_reach(activity);
    return error;
}

int activity_read_bookmark(struct activity *activity, struct buffer *out)
{
    return history_read_bookmark(activity->database, out);
}

void activity_listen(struct activity *activity, activity_listener *listener, void *context)
{
    pthread_mutex_lock(&activity->lock);
    activity->listener = listener;
    activity->listener_context = context;
    pthread_mutex_unlock(&activity->lock);
}

static int save(struct activity *activity)
{
    struct minute *minute = &activity->minute;
    activity->saved_at_ms = clock_now(activity->clock).steady_ms;
    if (!minute->unsaved_count)
        return 0;
    int error = activity_merge(activity, minute->unsaved, minute->unsaved_count, TEXT(""));
    if (error)
        return error;
    if (activity->listener)
        activity->listener(activity->listener_context, minute->unsaved, minute->unsaved_count);
    minute_mark_saved(minute);
    return 0;
}

static void drain(struct activity *activity, struct activity_feed *feed)
{
    pthread_mutex_lock(&feed->lock);
    struct buffer notes = feed->handed;
    feed->handed = activity->taken;
    uint64_t allowed = feed->unnoted_calls[0];
    uint64_t refused = feed->unnoted_calls[1];
    feed->unnoted_calls[0] = feed->unnoted_calls[1] = 0;
    pthread_mutex_unlock(&feed->lock);

    for (struct text rest = buffer_text(&notes); rest.size;) {
        minute_take_notes(&activity->minute, &rest);
        if (rest.size) {
            save(activity);
            minute_clear(&activity->minute);
        }
    }
    minute_add_others(&activity->minute, allowed, refused);
    activity->taken = notes;
    activity->taken.size = 0;
}

static void drain_all(struct activity *activity)
{
    for (size_t i = 0; i < activity->feed_count; i++)
        drain(activity, activity->feeds[i]);
}

static void *record(void *context)
{
    struct activity *activity = context;
    pthread_setname_np(pthread_self(), "ration-activity");
    while (!activity->is_stopping) {
        usleep(TICK_MS * 1000);
        pthread_mutex_lock(&activity->lock);
        drain_all(activity);
        struct minute *minute = &activity->minute;
        struct instant now = clock_now(activity->clock);
        if (now.steady_ms >=
            activity->saved_at_ms + LEAST_SAVE_MS + minute->unsaved_count / UNSAVED_ROWS_PER_MS)
            save(activity);
        if (!minute->unsaved_count && minute->number != now.wall_ms / MINUTE_MS)
            minute_clear(minute);
        pthread_mutex_unlock(&activity->lock);
    }
    arena_drop_spares();
    return NULL;
}

struct activity *activity_start(const char *folder, const struct clock *clock,
                                uint64_t max_disk_bytes, uint64_t max_memory_bytes)
{
    struct activity *activity = must(malloc(sizeof *activity));
    *activity = (struct activity){
        .database = history_open(folder, 0),
        .clock = clock,
        .max_disk_bytes = max_disk_bytes,
        .minute = {.max_callers =
                       MIN(MAX_ACTIVITY_CALLERS, max_memory_bytes / CAP_BYTES_PER_CALLER)},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (activity->database) {
        history_note_start(activity->database, clock_now(clock).wall_ms);
        note_reach(activity);
    }
    if (activity->database && pthread_create(&activity->thread, NULL, record, activity) == 0)
        return activity;
    database_close(activity->database);
    free(activity);
    return NULL;
}

void activity_stop(struct activity *activity)
{
    if (!activity)
        return;
    activity->is_stopping = true;
    pthread_join(activity->thread, NULL);
    drain_all(activity);
    save(activity);
    activity_merge(activity, NULL, 0, TEXT("")); /* so that the outage starts now */
    for (size_t i = 0; i < activity->feed_count; i++) {
        buffer_free(&activity->feeds[i]->noted);
        buffer_free(&activity->feeds[i]->handed);
        free(activity->feeds[i]);
    }
    buffer_free(&activity->taken);
    minute_clear(&activity->minute);
    database_close(activity->database);
    free(activity);
}

int activity_scan(struct activity *activity, const struct history_query *query)
{
    if (query->skips_unsaved)
        return history_scan(activity->database, query);
    pthread_mutex_lock(&activity->lock);
    drain_all(activity);
    int error = save(activity);
    pthread_mutex_unlock(&activity->lock);
    return error ? error : history_scan(activity->database, query);
}

int activity_read_last_use(struct activity *activity, struct text holder, struct text key_id,
                           uint64_t *time_ms)
{
    return history_read_last_use(activity->database, holder, key_id, time_ms);
}

int activity_read_outages(struct activity *activity, struct arena *arena, uint64_t from_ms,
                          Ration__V1__Activity *reply)
{
    return history_read_outages(activity->database, arena, from_ms, reply);
}
