#include "ratelimit/config.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "ratelimit/files.h"
#include "ratelimit/read_domain.h"

#include <errno.h>
#include <stdlib.h>

struct loading {
    struct policy *policy;
    struct ratelimit_config *config;
    struct policy_report *report;
    uint64_t version;
    size_t bytes;
    size_t node_count;
    bool has_failed;
};

struct rate ratelimit_rate(uint64_t count, unsigned unit)
{
    static const uint64_t lengths_ms[] = {
        [ENVOY_UNIT(SECOND)] = SECOND_MS,  [ENVOY_UNIT(MINUTE)] = MINUTE_MS,
        [ENVOY_UNIT(HOUR)] = HOUR_MS,      [ENVOY_UNIT(DAY)] = DAY_MS,
        [ENVOY_UNIT(WEEK)] = 7 * DAY_MS,   [ENVOY_UNIT(MONTH)] = 30 * DAY_MS,
        [ENVOY_UNIT(YEAR)] = 365 * DAY_MS,
    };
    return (struct rate){count, unit < COUNT_OF(lengths_ms) ? lengths_ms[unit] : 0,
                         .capacity = count};
}

static bool read_switch(struct loading *loading, const char *variable)
{
    struct text value = text_of(getenv(variable));
    bool is_on = text_is(value, "1") || text_equal_folded(value, TEXT("t")) ||
                 text_equal_folded(value, TEXT("true"));
    if (is_on || !value.size || text_is(value, "0") || text_equal_folded(value, TEXT("f")) ||
        text_equal_folded(value, TEXT("false")))
        return is_on;
    buffer_printf(&loading->report->lines, "%s: error: it is true or false, not %s\n", variable,
                  quoted(&loading->policy->arena, value));
    loading->has_failed = true;
    return false;
}

static void read_options(struct loading *loading)
{
    static const char *const headers[RATELIMIT_HEADERS][2] = {
        [HEADER_LIMIT] = {"LIMIT_LIMIT_HEADER", "RateLimit-Limit"},
        [HEADER_REMAINING] = {"LIMIT_REMAINING_HEADER", "RateLimit-Remaining"},
        [HEADER_RESET] = {"LIMIT_RESET_HEADER", "RateLimit-Reset"},
    };
    struct ratelimit_options *options = &loading->config->options;
    options->merges_domains = read_switch(loading, "MERGE_DOMAIN_CONFIG");
    options->is_shadow = read_switch(loading, "SHADOW_MODE");
    options->is_quota = read_switch(loading, "QUOTA_MODE");
    options->spares_others = read_switch(loading, "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT");
    options->sends_metadata = read_switch(loading, "RESPONSE_DYNAMIC_METADATA");
    options->sends_headers = read_switch(loading, "LIMIT_RESPONSE_HEADERS_ENABLED");
    for (size_t i = 0; i < RATELIMIT_HEADERS; i++) {
        options->header_names[i] = text_or(text_of(getenv(headers[i][0])), text_of(headers[i][1]));
        if (text_is_http_token(options->header_names[i]))
            continue;
        buffer_printf(&loading->report->lines, "%s: error: it is not a header's name\n",
                      headers[i][0]);
        loading->has_failed = true;
    }
}

static void load_file(void *context, const char *path, const struct stat *status)
{
    struct loading *loading = context;
    if (loading->bytes > MAX_POLICY_BYTES ||
        (loading->bytes += (size_t)status->st_size) > MAX_POLICY_BYTES)
        return;
    struct buffer source = {0};
    loading->has_failed |=
        !policy_read_source(path, &source, loading->report) ||
        !domain_read(loading->policy, loading->config, path, buffer_text(&source),
                     &loading->node_count, loading->report);
    loading->version = hash_text(buffer_text(&source), loading->version);
    loading->config->file_count++;
    buffer_free(&source);
}

struct policy *ratelimit_config_add(struct policy *policy, const char *folder,
                                    struct policy_report *report)
{
    if (!policy || !folder)
        return policy;
    struct ratelimit_config *config = ARENA_NEW(&policy->arena, struct ratelimit_config, 1);
    config->domains.arena = &policy->arena;
    struct loading loading = {policy, config, report, .version = hash_text(policy->source, 0)};
    read_options(&loading);
    int error = ratelimit_files_visit(folder, load_file, &loading);
    bool is_too_large = error == E2BIG || loading.bytes > MAX_POLICY_BYTES;
    if (is_too_large)
        buffer_printf(&report->lines, "%s: error: the folder holds over %d files or %lu MiB\n",
                      folder, MAX_RATELIMIT_FILES, MAX_POLICY_BYTES / MIB);
    else if (error)
        buffer_printf(&report->lines, "%s: error: cannot read the folder: %s\n", folder,
                      strerror(error));
    if (error || is_too_large || loading.has_failed) {
        policy_free(policy);
        return NULL;
    }
    policy->ratelimit = config;
    policy_set_version(policy, loading.version);
    return policy;
}
