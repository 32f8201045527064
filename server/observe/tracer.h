/* A span for each call that carries a sampled `traceparent`, sent as OTLP over HTTP. The standard
 * OTEL_ variables set it up. */
#pragma once

#include "base/periodic.h"
#include "decide/decision.h"
#include "wire/poster.h"

/* Zeroed, a request has none. */
struct trace_parent {
    uint64_t started_ns; /* Unix time */
    unsigned char trace_id[16];
    unsigned char span_id[8];
};

/* Zeroed, it is off. */
struct tracer {
    bool is_on;
    struct arena arena;
    struct poster poster;
    struct periodic periodic;
    const char **headers;
    size_t header_count;
    void *resource;
    uint64_t delay_ms;
    uint64_t max_queued_count;
    _Atomic uint64_t dropped_count;
    struct buffer unsent; /* taken from the queue */
    unsigned failed_tries;

    pthread_mutex_t lock; /* for what follows */
    struct buffer queue;  /* encoded spans, each with its size */
    size_t queued_count;
};

/* Before other threads run. A wrong variable is logged, and leaves it off or at its default. */
void tracer_open(struct tracer *tracer);
bool tracer_start(struct tracer *tracer);
/* After the last call. It tries once to send what is left. */
void tracer_stop(struct tracer *tracer);

/* Leaves `*parent` alone unless the header is well-formed and sampled. */
void trace_parent_read(struct text header, struct trace_parent *parent);
/* Any thread. It never waits for the collector. */
void tracer_add(struct tracer *tracer, const struct trace_parent *parent,
                const struct decision *decision);
