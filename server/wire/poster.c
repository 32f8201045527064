#include "wire/poster.h"

#include "base/memory.h"
#include "base/timestamp.h"

#include <curl/curl.h>

#define LONGEST_WAIT_SECONDS 3600

static size_t discard(const char *bytes, size_t size, size_t count, void *unused)
{
    (void)bytes, (void)unused;
    return size * count;
}

static int is_stopping(void *poster, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return ((struct poster *)poster)->is_stopping;
}

const char *poster_open(struct poster *poster, const char *url, uint64_t timeout_ms,
                        const char *ca_file)
{
    CURL *curl = poster->curl = must(curl_easy_init());
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ration/" RATION_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    poster_set_timeout(poster, timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_stopping);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, poster);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);

    CURLU *parsed = must(curl_url());
    struct text rest = text_of(url);
    bool is_valid =
        (text_take_prefix_folded(&rest, "http://") || text_take_prefix_folded(&rest, "https://")) &&
        curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parsed);
    return is_valid ? NULL : "it must be a URL that starts with http:// or https://";
}

void poster_set_timeout(struct poster *poster, uint64_t timeout_ms)
{
    curl_easy_setopt(poster->curl, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
}

void poster_close(struct poster *poster)
{
    curl_easy_cleanup(poster->curl);
    poster->curl = NULL;
}

const char *poster_send(struct poster *poster, struct arena *arena, const char *const *headers,
                        size_t header_count, struct text body)
{
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");
    for (size_t i = 0; i < header_count; i++)
        list = must(curl_slist_append(list, headers[i]));
    curl_easy_setopt(poster->curl, CURLOPT_HTTPHEADER, list);
    curl_easy_setopt(poster->curl, CURLOPT_POSTFIELDSIZE, (long)body.size);
    curl_easy_setopt(poster->curl, CURLOPT_POSTFIELDS, body.data);
    CURLcode result = curl_easy_perform(poster->curl);
    curl_slist_free_all(list);
    long status = 0;
    curl_easy_getinfo(poster->curl, CURLINFO_RESPONSE_CODE, &status);
    curl_off_t seconds = 0;
    curl_easy_getinfo(poster->curl, CURLINFO_RETRY_AFTER, &seconds);
    poster->status = result == CURLE_OK ? status : 0;
    poster->retry_after_ms = (uint64_t)MIN(MAX(seconds, 0), LONGEST_WAIT_SECONDS) * SECOND_MS;
    if (result != CURLE_OK)
        return curl_easy_strerror(result);
    return status / 100 == 2
               ? NULL
               : arena_printf(arena, "it answered %ld%s", status,
                              status / 100 == 3 ? ", and no redirect is followed" : "");
}
