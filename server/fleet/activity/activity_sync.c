#include "fleet/activity/activity_sync.h"

#include "base/bounds.h"
#include "base/embed.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdio.h>
#include <stdlib.h>

#define STREAM TEXT("activity")
#define ROWS_PER_ENTRY 2000
#define ENTRIES_PER_READ 16

typedef Ration__V1__SharedActivity Shared;

struct posting {
    STAILQ_ENTRY(posting) link;
    uint64_t id;
    struct buffer bytes;
};

EMBED_FILE(activity_sync_source, EMBEDDED_FILE)

void activity_sync_init(struct activity_sync *sync, uint64_t sender)
{
    *sync = (struct activity_sync){sender, script_of(activity_sync_source()),
                                   .lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&sync->unsent);
}

static void drop_first(struct activity_sync *sync)
{
    struct posting *posting = STAILQ_FIRST(&sync->unsent);
    STAILQ_REMOVE_HEAD(&sync->unsent, link);
    sync->unsent_bytes -= posting->bytes.size;
    buffer_free(&posting->bytes);
    free(posting);
}

void activity_sync_free(struct activity_sync *sync)
{
    while (!STAILQ_EMPTY(&sync->unsent))
        drop_first(sync);
}

static void post(struct activity_sync *sync, const struct history_entry *entries, size_t count)
{
    struct arena arena = {0};
    Shared shared = RATION__V1__SHARED_ACTIVITY__INIT;
    shared.sender = sync->sender;
    for (size_t i = 0; i < count; i++) {
        Ration__V1__SharedActivity__Row *row =
            MESSAGE_ADD(&arena, &shared, rows, DESCRIPTOR_OF(shared_activity__row));
        row->kind = entries[i].kind;
        row->row = (ActivityRow *)entries[i].row;
    }
    struct posting *posting = must(calloc(1, sizeof *posting));
    posting->id = random_number();
    message_encode(&posting->bytes, &shared);
    arena_free(&arena);
    STAILQ_INSERT_TAIL(&sync->unsent, posting, link);
    sync->unsent_bytes += posting->bytes.size;
}

void activity_sync_post(void *context, const struct history_entry *entries, size_t count)
{
    struct activity_sync *sync = context;
    pthread_mutex_lock(&sync->lock);
    for (size_t at = 0; at < count; at += ROWS_PER_ENTRY) {
        if (sync->unsent_bytes < MAX_SHARED_ACTIVITY_BYTES)
            post(sync, entries + at, MIN(count - at, ROWS_PER_ENTRY));
        else
            log_warning(
                "Valkey has been away so long that some activity stays on this replica alone");
    }
    pthread_mutex_unlock(&sync->lock);
}

static bool send_posting(struct activity_sync *sync, struct blocking *valkey,
                         const struct posting *posting)
{
    struct request request = {HOME_LANE, .script = &sync->script};
    request_add_number(&request, 2);
    request_add_key(&request, HOME_LANE, STREAM);
    request_add_key(&request, HOME_LANE, TEXT("activity-sent"));
    request_add_number(&request, sync->sender);
    request_add_number(&request, posting->id);
    request_add(&request, buffer_text(&posting->bytes));
    request_add_number(&request, MAX_SHARED_ACTIVITY_BYTES);
    return blocking_call(valkey, &request);
}

void activity_sync_send(struct activity_sync *sync, struct blocking *valkey)
{
    pthread_mutex_lock(&sync->lock);
    for (bool is_sent = true; is_sent && !STAILQ_EMPTY(&sync->unsent);) {
        const struct posting *posting = STAILQ_FIRST(&sync->unsent);
        pthread_mutex_unlock(&sync->lock);
        is_sent = send_posting(sync, valkey, posting);
        pthread_mutex_lock(&sync->lock);
        if (is_sent)
            drop_first(sync);
    }
    pthread_mutex_unlock(&sync->lock);
}

static int merge(struct activity_sync *sync, const redisReply *entries, struct activity *activity)
{
    struct arena arena = {0};
    struct history_entry *rows = NULL;
    size_t count = 0;
    for (size_t i = 0; i < entries->elements; i++) {
        const char *problem;
        const Shared *shared = message_decode(&arena, &DESCRIPTOR_OF(shared_activity),
                                              stream_entry_value(reply_at(entries, i)), &problem);
        for (size_t j = 0; shared && shared->sender != sync->sender && j < shared->n_rows; j++)
            if (shared->rows[j]->row && shared->rows[j]->kind < ROW_KINDS)
                *ARENA_PUSH(&arena, rows, count) =
                    (struct history_entry){shared->rows[j]->kind, .row = shared->rows[j]->row};
    }
    struct stream_position last = stream_entry_position(reply_at(entries, entries->elements - 1));
    int error = count ? activity_merge(activity, rows, count, text_of(last.id)) : 0;
    if (!error)
        sync->position = last;
    arena_free(&arena);
    return error;
}

void activity_sync_fetch(struct activity_sync *sync, struct blocking *valkey,
                         struct activity *activity)
{
    if (!*sync->position.id) {
        struct buffer bookmark = {0};
        int error = activity_read_bookmark(activity, &bookmark);
        snprintf(sync->position.id, sizeof sync->position.id, "%s",
                 bookmark.size ? buffer_string(&bookmark)
                 : error       ? ""
                               : "0-0");
        buffer_free(&bookmark);
        if (error)
            return;
    }
    const redisReply *entries;
    do
        entries = stream_read(valkey, STREAM, &sync->position, true, ENTRIES_PER_READ);
    while (entries && entries->elements && merge(sync, entries, activity) == 0 &&
           entries->elements == ENTRIES_PER_READ);
}
