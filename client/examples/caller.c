/* Calls a limited API politely: one POST, retried under one Idempotency-Key.
 *
 *     cc caller.c $(pkg-config --cflags --libs ration libcurl) -o caller
 *     API_KEY=... ./caller https://api.example.com/v1/runs '{"name":"nightly"}'
 */
#include <ration.h>

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <threads.h>

static const char *reply_header(CURL *curl, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                   : NULL;
}

static void sleep_ms(uint64_t time_ms)
{
    thrd_sleep(&(struct timespec){(time_t)(time_ms / 1000), (long)(time_ms % 1000) * 1000000},
               NULL);
}

static long post(CURL *curl)
{
    /* For one second doubling to a minute, it would be {1000, 60000, 1000, 10}. */
    const struct ration_backoff backoff = {.first_ms = 500, .jitter_ms = 250, .max_tries = 4};
    for (uint32_t tries = 1;; tries++) {
        long status = 503; /* a lost reply is worth a retry too, and the key makes that safe */
        if (curl_easy_perform(curl) == CURLE_OK)
            curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
        uint64_t wait_ms;
        if (!ration_should_retry(&backoff, tries, status, reply_header(curl, "Retry-After"),
                                 &wait_ms))
            return status;
        fprintf(stderr, "got %ld; trying again in %" PRIu64 " ms\n", status, wait_ms);
        sleep_ms(wait_ms);
    }
}

int main(int argc, char **argv)
{
    uint64_t random[2];
    if (argc != 3 || getrandom(random, sizeof random, 0) != sizeof random) {
        fputs("usage: caller URL JSON\n", stderr);
        return 2;
    }
    char key[64];
    snprintf(key, sizeof key, "Idempotency-Key: %016" PRIx64 "%016" PRIx64, random[0], random[1]);
    struct curl_slist *headers =
        curl_slist_append(curl_slist_append(NULL, key), "Content-Type: application/json");

    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, argv[1]);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, argv[2]);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, 30L);
    if (getenv("API_KEY")) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, getenv("API_KEY"));
    }
    long status = post(curl);
    /* A program with more to send would sleep this long first, rather than wait to be refused. */
    fprintf(stderr, "got %ld; the next request should wait %" PRIu64 " ms\n", status,
            ration_pause_ms(reply_header(curl, "RateLimit"), 5));
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return status / 100 == 2 ? 0 : 1;
}
