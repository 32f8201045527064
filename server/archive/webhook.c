#include "archive/webhook.h"

#include "archive/events.h"
#include "base/bounds.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "wire/json.h"

#include <sodium.h>
#include <stdio.h>

#define TIMEOUT_MS (15 * SECOND_MS)
#define POLL_MS 200
#define FIRST_BACKOFF_MS (SECOND_MS / 2)
#define MAX_BACKOFF_MS MINUTE_MS
#define SENT_AT_ONCE 100
#define STATUS_GONE 410
/* The spec's bounds. */
#define MIN_SECRET_BYTES 24
#define MAX_SECRET_BYTES 64

const char *webhook_read_secrets(struct arena *arena, const char *path, struct buffer *out)
{
    struct text rest;
    struct buffer secrets = {.arena = arena};
    const char *problem = file_read_secrets(arena, path, &rest);
    for (size_t number = 1; !problem && rest.size; number++) {
        struct text line = text_trim(text_take_until(&rest, '\n'));
        unsigned char secret[MAX_SECRET_BYTES];
        size_t size;
        if (!line.size || line.data[0] == '#')
            continue;
        text_take_prefix(&line, "whsec_");
        while (line.size && line.data[line.size - 1] == '=')
            line.size--;
        if (sodium_base642bin(secret, sizeof secret, line.data, line.size, NULL, &size, NULL,
                              sodium_base64_VARIANT_ORIGINAL_NO_PADDING) != 0 ||
            size < MIN_SECRET_BYTES)
            return arena_printf(arena,
                                "%s:%zu: a secret is whsec_ and %d to %d bytes in base64; make one "
                                "with: echo whsec_$(openssl rand -base64 32)",
                                path, number, MIN_SECRET_BYTES, MAX_SECRET_BYTES);
        buffer_add_sized(&secrets, (struct text){(const char *)secret, size});
    }
    if (problem || !secrets.size)
        return problem ? problem : arena_printf(arena, "%s holds no secret", path);
    out->size = 0;
    buffer_add(out, buffer_text(&secrets));
    return NULL;
}

/* With a signature for each secret, so that one can replace another without a gap. */
static const char *signature_header(const struct webhook *webhook, struct arena *arena,
                                    struct text content)
{
    struct buffer header = {.arena = arena};
    buffer_add_string(&header, "webhook-signature:");
    for (struct text rest = buffer_text(&webhook->secrets), secret; take_sized(&rest, &secret);) {
        crypto_auth_hmacsha256_state state;
        unsigned char mac[crypto_auth_hmacsha256_BYTES];
        char encoded[sodium_base64_ENCODED_LEN(sizeof mac, sodium_base64_VARIANT_ORIGINAL)];
        crypto_auth_hmacsha256_init(&state, (const unsigned char *)secret.data, secret.size);
        crypto_auth_hmacsha256_update(&state, (const unsigned char *)content.data, content.size);
        crypto_auth_hmacsha256_final(&state, mac);
        buffer_printf(&header, " v1,%s",
                      sodium_bin2base64(encoded, sizeof encoded, mac, sizeof mac,
                                        sodium_base64_VARIANT_ORIGINAL));
    }
    return buffer_string(&header);
}

static const char *send_event(struct webhook *webhook, struct arena *arena, const Event *event)
{
    uint64_t seconds = clock_now(webhook->archiver->store->clock).wall_ms / SECOND_MS;
    struct buffer content = {.arena = arena};
    buffer_printf(&content, "%lu.%lu.", event->id, seconds);
    size_t body_at = content.size;
    buffer_printf(&content, "{\"type\":\"%.*s\",\"timestamp\":\"%s\",\"data\":",
                  TEXT_ARG(from_wire(event->type)), timestamp_format(arena, event->at_ms).data);
    json_encode(&content, event);
    buffer_add_char(&content, '}');
    const char *const headers[] = {
        "Content-Type: application/json",
        arena_printf(arena, "webhook-id: %lu", event->id),
        arena_printf(arena, "webhook-timestamp: %lu", seconds),
        signature_header(webhook, arena, buffer_text(&content)),
    };
    return poster_send(&webhook->poster, arena, headers, COUNT_OF(headers),
                       text_skip(buffer_text(&content), body_at));
}

static void note_try(struct webhook *webhook, const char *problem)
{
    webhook->backoff_ms =
        problem ? MIN(MAX(2 * webhook->backoff_ms, FIRST_BACKOFF_MS), MAX_BACKOFF_MS) : 0;
    uint64_t wait_ms = webhook->backoff_ms - random_number() % (webhook->backoff_ms / 4 + 1);
    webhook->next_try_ns =
        uv_hrtime() + (problem ? MAX(wait_ms, webhook->poster.retry_after_ms) : 0) * NS_PER_MS;
    if (webhook->poster.status == STATUS_GONE) {
        webhook->next_try_ns = UINT64_MAX;
        problem = "it answered 410, so nothing more is sent until ration restarts";
    }
    pthread_mutex_lock(&webhook->lock);
    if (problem && !*webhook->status.problem)
        log_warning("the webhook's receiver does not take events, so they wait: %s", problem);
    else if (!problem && *webhook->status.problem)
        log_info("the webhook's receiver takes events again");
    snprintf(webhook->status.problem, sizeof webhook->status.problem, "%s", problem ? problem : "");
    webhook->status.failure_count += problem != NULL;
    pthread_mutex_unlock(&webhook->lock);
}

/* Returns the id of the last that was taken, or 0. It comes back often, so that the status keeps
 * up. */
static uint64_t send_page(struct webhook *webhook, struct arena *arena, const EventPage *page)
{
    const char *problem = webhook_read_secrets(arena, webhook->secret_path, &webhook->secrets);
    if (problem)
        log_warning("%s; the last good secrets stay in use", problem);
    uint64_t delivered_id = 0, end_ns = uv_hrtime() + SECOND_MS * NS_PER_MS;
    for (size_t i = 0;
         i < page->n_events && page->events[i]->id <= webhook->archiver->final_event_id &&
         uv_hrtime() < end_ns;
         i++) {
        problem = send_event(webhook, arena, page->events[i]);
        if (!webhook->poster.is_stopping)
            note_try(webhook, problem);
        if (problem)
            break;
        delivered_id = page->events[i]->id;
    }
    return delivered_id;
}

static void note_backlog(struct webhook *webhook, const EventPage *page, uint64_t after_id)
{
    size_t count = page->n_events;
    if (count == SENT_AT_ONCE)
        events_count(&webhook->archiver->archive, after_id, MAX_COUNTED_EVENTS, &count);
    pthread_mutex_lock(&webhook->lock);
    webhook->status.backlog = count;
    webhook->status.oldest_ms = count ? page->events[0]->at_ms : 0;
    if (!count)
        *webhook->status.problem = '\0'; /* another server may have sent them */
    pthread_mutex_unlock(&webhook->lock);
}

static uint64_t step(void *context)
{
    struct webhook *webhook = context;
    struct archive *archive = &webhook->archiver->archive;
    struct arena arena = {0};
    ArchiveIndex *index;
    EventPage page = RATION__V1__EVENT_PAGE__INIT;
    uint64_t delivered_id = 0;
    if (!archive_read_index(archive, &arena, &index) &&
        !events_list(archive, &arena, &(EventQuery){.after = index->delivered_id}, SENT_AT_ONCE,
                     &page))
        note_backlog(webhook, &page, index->delivered_id);
    if (page.n_events && uv_hrtime() >= webhook->next_try_ns)
        delivered_id = send_page(webhook, &arena, &page);
    arena_free(&arena);
    /* While the disk cannot note that, they would be sent again and again. */
    if (delivered_id && archive_note_delivered(archive, delivered_id))
        return MAX_BACKOFF_MS;
    return delivered_id ? 0 : POLL_MS;
}

bool webhook_open(struct webhook *webhook, struct archiver *archiver, const char *url,
                  const char *secret_path)
{
    struct arena arena = {0};
    *webhook = (struct webhook){archiver, .secret_path = secret_path};
    const char *problem = poster_open(&webhook->poster, url, TIMEOUT_MS, NULL);
    problem = problem ? arena_printf(&arena, "--webhook-url: %s", problem)
                      : webhook_read_secrets(&arena, secret_path, &webhook->secrets);
    ArchiveIndex *index;
    /* A first receiver gets what happens from now on. */
    if (!problem && !archive_read_index(&archiver->archive, &arena, &index) && !index->delivered_id)
        archive_note_delivered(&archiver->archive, MAX(archiver->archive.last_event_id, 1));
    if (problem)
        log_error("%s", problem);
    archiver->archive.has_webhook = true;
    arena_free(&arena);
    return !problem;
}

bool webhook_start(struct webhook *webhook)
{
    return !webhook->archiver ||
           periodic_start(&webhook->periodic, "ration-webhook", step, webhook);
}

void webhook_stop(struct webhook *webhook)
{
    webhook->poster.is_stopping = true;
    periodic_stop(&webhook->periodic);
    poster_close(&webhook->poster);
    buffer_free(&webhook->secrets);
}

struct webhook_status webhook_status(struct webhook *webhook)
{
    pthread_mutex_lock(&webhook->lock);
    struct webhook_status status = webhook->status;
    pthread_mutex_unlock(&webhook->lock);
    return status;
}
