#include "observe/tracer.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "observe/otel_settings.h"

#include <otlp.pb-c.h>
#include <sodium.h>
#include <time.h>

#define TRACE_PARENT_BYTES 55
#define SAMPLED 1
#define KIND_SERVER 2
#define STATUS_ERROR 2
#define SENT_AT_ONCE 512
#define MOST_TRIES 4
#define FIRST_BACKOFF_MS SECOND_MS

static uint64_t unix_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * SECOND_MS * NS_PER_MS + (uint64_t)now.tv_nsec;
}

/* In lower case, and followed by a dash or nothing. */
static bool take_hex(struct text *rest, unsigned char *bytes, size_t size)
{
    struct text digits = text_take_while(rest, DIGITS "abcdef");
    return digits.size == 2 * size && (!rest->size || text_take_prefix(rest, "-")) &&
           sodium_hex2bin(bytes, size, digits.data, digits.size, NULL, NULL, NULL) == 0;
}

void trace_parent_read(struct text header, struct trace_parent *parent)
{
    struct trace_parent read;
    unsigned char version, flags;
    struct text rest = header;
    if (!take_hex(&rest, &version, 1) || !take_hex(&rest, read.trace_id, sizeof read.trace_id) ||
        !take_hex(&rest, read.span_id, sizeof read.span_id) || !take_hex(&rest, &flags, 1))
        return;
    /* A later version may have more fields. */
    if (version == 0xFF || (!version && header.size != TRACE_PARENT_BYTES) || !(flags & SAMPLED) ||
        sodium_is_zero(read.trace_id, sizeof read.trace_id) ||
        sodium_is_zero(read.span_id, sizeof read.span_id))
        return;
    read.started_ns = unix_ns();
    *parent = read;
}

static Otlp__Value *add_attribute(struct arena *arena, Otlp__Attribute ***attributes, size_t *count,
                                  struct text name, Otlp__Value__KindCase kind)
{
    Otlp__Attribute *attribute = *ARENA_PUSH(arena, *attributes, *count) =
        message_new(arena, &otlp__attribute__descriptor);
    attribute->name = to_wire(name);
    attribute->content = message_new(arena, &otlp__value__descriptor);
    attribute->content->kind_case = kind;
    return attribute->content;
}

#define ADD(arena, parent, name, kind)                                         \
    add_attribute(arena, &(parent)->attributes, &(parent)->n_attributes, name, \
                  OTLP__VALUE__KIND_##kind)

static void add_text(struct arena *arena, Otlp__Span *span, const char *name, struct text value)
{
    if (value.size)
        ADD(arena, span, text_of(name), TEXT)->text = to_wire(value);
}

static struct text encode_span(const struct trace_parent *parent, const struct decision *decision)
{
    struct arena *arena = decision->arena;
    const Decision *reply = &decision->reply;
    uint64_t id = random_number() | 1;
    Otlp__Span span = OTLP__SPAN__INIT;
    span.trace_id = to_wire((struct text){(const char *)parent->trace_id, sizeof parent->trace_id});
    span.parent_span_id =
        to_wire((struct text){(const char *)parent->span_id, sizeof parent->span_id});
    span.span_id = to_wire((struct text){(const char *)&id, sizeof id});
    span.name = to_wire(text_of(arena_printf(arena, "ration %s", decision_traits(decision)->name)));
    span.kind = KIND_SERVER;
    span.start_time_unix_nano = parent->started_ns;
    span.end_time_unix_nano = MAX(unix_ns(), parent->started_ns);
    add_text(arena, &span, "ration.outcome",
             text_of(protobuf_c_enum_descriptor_get_value(
                         &ration__v1__decision__outcome__descriptor, (int)reply->outcome)
                         ->name));
    add_text(arena, &span, "ration.limit",
             decision->refuser ? decision->refuser->limit->name : TEXT(""));
    add_text(arena, &span, "ration.holder", from_wire(reply->holder));
    add_text(arena, &span, "ration.org", from_wire(reply->org));
    add_text(arena, &span, "ration.plan", from_wire(reply->plan));
    ADD(arena, &span, TEXT("ration.status"), NUMBER)->number = reply->status;
    ADD(arena, &span, TEXT("ration.degraded"), FLAG)->flag = reply->degraded;
    /* A refusal is an answer, and no error. */
    if (reply->outcome == OUTCOME(UNAVAILABLE)) {
        span.status = message_new(arena, &otlp__status__descriptor);
        span.status->code = STATUS_ERROR;
        span.status->message = reply->reason;
    }
    return message_bytes(arena, &span);
}

void tracer_add(struct tracer *tracer, const struct trace_parent *parent,
                const struct decision *decision)
{
    struct text span = encode_span(parent, decision);
    pthread_mutex_lock(&tracer->lock);
    bool has_room = tracer->queued_count < tracer->max_queued_count;
    if (has_room)
        buffer_add_sized(&tracer->queue, span);
    bool is_worth_sending =
        has_room && ++tracer->queued_count == MIN(SENT_AT_ONCE, tracer->max_queued_count);
    pthread_mutex_unlock(&tracer->lock);
    tracer->dropped_count += !has_room;
    if (is_worth_sending)
        periodic_wake(&tracer->periodic);
}

/* Consumes some of them, if the collector takes those. */
static bool send_spans(struct tracer *tracer, struct text *spans)
{
    struct arena arena = {0};
    Otlp__Export export = OTLP__EXPORT__INIT;
    Otlp__ResourceSpans *own =
        MESSAGE_ADD(&arena, &export, resource_spans, otlp__resource_spans__descriptor);
    Otlp__ScopeSpans *scoped = MESSAGE_ADD(&arena, own, scope_spans, otlp__scope_spans__descriptor);
    own->resource = tracer->resource;
    scoped->scope = &(Otlp__Scope){PROTOBUF_C_MESSAGE_INIT(&otlp__scope__descriptor),
                                   to_wire(TEXT("ration")), to_wire(TEXT(RATION_VERSION))};
    struct text rest = *spans;
    for (struct text span; scoped->n_spans < SENT_AT_ONCE && take_sized(&rest, &span);)
        *ARENA_PUSH(&arena, scoped->spans, scoped->n_spans) = to_wire(span);
    const char *problem = poster_send(&tracer->poster, &arena, tracer->headers,
                                      tracer->header_count, message_bytes(&arena, &export));
    if (problem)
        log_warning("the trace collector does not take spans: %s", problem);
    else
        *spans = rest;
    arena_free(&arena);
    return !problem;
}

/* As OTLP has it. */
static bool may_pass_later(long status)
{
    return !status || status == 429 || (status >= 502 && status <= 504);
}

/* Returns whether it keeps some for another try. */
static bool send_unsent(struct tracer *tracer)
{
    struct text rest = buffer_text(&tracer->unsent);
    while (rest.size && send_spans(tracer, &rest))
        continue;
    if (rest.size && may_pass_later(tracer->poster.status) && ++tracer->failed_tries < MOST_TRIES) {
        buffer_drop_front(&tracer->unsent, tracer->unsent.size - rest.size);
        return true;
    }
    for (struct text span; take_sized(&rest, &span);)
        tracer->dropped_count++;
    buffer_free(&tracer->unsent);
    tracer->failed_tries = 0;
    return false;
}

static void take_queue(struct tracer *tracer)
{
    pthread_mutex_lock(&tracer->lock);
    buffer_add(&tracer->unsent, buffer_text(&tracer->queue));
    tracer->queue.size = tracer->queued_count = 0;
    pthread_mutex_unlock(&tracer->lock);
}

static uint64_t step(void *context)
{
    struct tracer *tracer = context;
    if (!tracer->unsent.size)
        take_queue(tracer);
    if (!send_unsent(tracer))
        return tracer->delay_ms;
    return MAX(FIRST_BACKOFF_MS << (tracer->failed_tries - 1), tracer->poster.retry_after_ms);
}

void tracer_open(struct tracer *tracer)
{
    struct arena *arena = &tracer->arena;
    struct otel_settings settings = otel_settings_read(arena);
    const char *problem = settings.url ? poster_open(&tracer->poster, settings.url,
                                                     settings.timeout_ms, settings.ca_file)
                                       : NULL;
    if (problem)
        log_warning("no traces are sent, because of OTEL_EXPORTER_OTLP_ENDPOINT: %s", problem);
    tracer->is_on = settings.url && !problem;
    tracer->delay_ms = settings.delay_ms;
    tracer->max_queued_count = settings.max_queued_count;
    *ARENA_PUSH(arena, tracer->headers, tracer->header_count) =
        "Content-Type: application/x-protobuf";
    for (size_t i = 0; i < settings.headers.count; i++)
        *ARENA_PUSH(arena, tracer->headers, tracer->header_count) =
            arena_printf(arena, "%.*s: %.*s", TEXT_ARG(settings.headers.items[i].name),
                         TEXT_ARG(settings.headers.items[i].value));
    Otlp__Resource *resource = tracer->resource = message_new(arena, &otlp__resource__descriptor);
    for (size_t i = 0; i < settings.resource.count; i++)
        ADD(arena, resource, settings.resource.items[i].name, TEXT)->text =
            to_wire(settings.resource.items[i].value);
}

bool tracer_start(struct tracer *tracer)
{
    return !tracer->is_on || periodic_start(&tracer->periodic, "ration-traces", step, tracer);
}

void tracer_stop(struct tracer *tracer)
{
    tracer->poster.is_stopping = true;
    periodic_stop(&tracer->periodic);
    tracer->poster.is_stopping = false;
    poster_set_timeout(&tracer->poster, SECOND_MS);
    take_queue(tracer);
    send_unsent(tracer);
    buffer_free(&tracer->unsent);
    buffer_free(&tracer->queue);
    poster_close(&tracer->poster);
    arena_free(&tracer->arena);
}
