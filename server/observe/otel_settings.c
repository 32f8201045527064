#include "observe/otel_settings.h"

#include "base/log.h"
#include "base/memory.h"

#include <curl/curl.h>
#include <stdlib.h>

#define MAX_NUMBER 1000000

/* An empty one counts as unset. */
static const char *variable(struct arena *arena, const char *prefix, const char *name)
{
    const char *value = getenv(arena_printf(arena, "OTEL_%s%s", prefix, name));
    return value && *value ? value : NULL;
}

static const char *exporter_variable(struct arena *arena, const char *name)
{
    const char *own = variable(arena, "EXPORTER_OTLP_TRACES_", name);
    return own ? own : variable(arena, "EXPORTER_OTLP_", name);
}

static uint64_t read_number(const char *name, const char *text, uint64_t usual)
{
    uint64_t number;
    if (text && text_to_number(text_of(text), &number) && number && number <= MAX_NUMBER)
        return number;
    if (text)
        log_warning("OTEL_%s is ignored: it must be a number from 1 to %d", name, MAX_NUMBER);
    return usual;
}

static void put_pair(struct arena *arena, struct otel_pairs *pairs, struct text name,
                     struct text value)
{
    size_t place = 0;
    while (place < pairs->count && !text_equal(pairs->items[place].name, name))
        place++;
    *(place < pairs->count ? &pairs->items[place] : ARENA_PUSH(arena, pairs->items, pairs->count)) =
        (struct attribute){name, value};
}

/* Such as "a=1,b=x%20y". A value may be a secret. */
static void read_pairs(struct arena *arena, const char *what, const char *text,
                       struct otel_pairs *pairs)
{
    for (struct text rest = text_of(text); rest.size;) {
        struct text value = text_take_until(&rest, ','),
                    name = text_trim(text_take_until(&value, '='));
        char *decoded =
            must(curl_easy_unescape(NULL, arena_copy(arena, text_trim(value)).data, 0, NULL));
        if (text_is_http_token(name) && *decoded && !strpbrk(decoded, "\r\n") &&
            text_is_utf8(text_of(decoded)))
            put_pair(arena, pairs, name, arena_copy(arena, text_of(decoded)));
        else if (name.size)
            log_warning("an entry of OTEL_%s is ignored: it is not NAME=VALUE", what);
        curl_free(decoded);
    }
}

static const char *read_url(struct arena *arena)
{
    const char *exporter = variable(arena, "", "TRACES_EXPORTER"),
               *protocol = exporter_variable(arena, "PROTOCOL");
    const char *url = variable(arena, "EXPORTER_OTLP_TRACES_", "ENDPOINT"),
               *base = variable(arena, "EXPORTER_OTLP_", "ENDPOINT");
    if (text_equal_folded(text_of(variable(arena, "", "SDK_DISABLED")), TEXT("true")) ||
        (exporter ? !strcasestr(exporter, "otlp") : !url && !base))
        return NULL;
    if (protocol && strcasecmp(protocol, "http/protobuf") != 0) {
        log_warning("no traces are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf");
        return NULL;
    }
    base = base ? base : "http://localhost:4318";
    return url ? url
               : arena_printf(arena, "%s%sv1/traces", base,
                              base[strlen(base) - 1] == '/' ? "" : "/");
}

struct otel_settings otel_settings_read(struct arena *arena)
{
    struct otel_settings settings = {read_url(arena),
                                     .ca_file = exporter_variable(arena, "CERTIFICATE")};
    if (!settings.url)
        return settings;
    settings.timeout_ms =
        read_number("EXPORTER_OTLP_TIMEOUT", exporter_variable(arena, "TIMEOUT"), 10000);
    settings.delay_ms =
        read_number("BSP_SCHEDULE_DELAY", variable(arena, "", "BSP_SCHEDULE_DELAY"), 5000);
    settings.max_queued_count =
        read_number("BSP_MAX_QUEUE_SIZE", variable(arena, "", "BSP_MAX_QUEUE_SIZE"), 2048);
    read_pairs(arena, "EXPORTER_OTLP_HEADERS", exporter_variable(arena, "HEADERS"),
               &settings.headers);
    put_pair(arena, &settings.resource, TEXT("service.name"), TEXT("ration"));
    put_pair(arena, &settings.resource, TEXT("service.version"), TEXT(RATION_VERSION));
    read_pairs(arena, "RESOURCE_ATTRIBUTES", variable(arena, "", "RESOURCE_ATTRIBUTES"),
               &settings.resource);
    const char *name = variable(arena, "", "SERVICE_NAME");
    if (name)
        put_pair(arena, &settings.resource, TEXT("service.name"), text_of(name));
    return settings;
}
