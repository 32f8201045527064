/* OpenTelemetry's environment variables, as far as they concern traces over HTTP. */
#pragma once

#include "policy/account.h"

struct otel_pairs {
    struct attribute *items;
    size_t count;
};

struct otel_settings {
    const char *url; /* NULL if no traces are to be sent */
    const char *ca_file;
    struct otel_pairs headers;
    struct otel_pairs resource;
    uint64_t timeout_ms;
    uint64_t delay_ms;
    uint64_t max_queued_count;
};

/* As their spec asks, it logs what is wrong and goes on without that. */
struct otel_settings otel_settings_read(struct arena *arena);
