#include "policy/zone.h"

#include "base/bounds.h"
#include "base/file.h"
#include "base/suggest.h"

#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define ZONE_FOLDER "/usr/share/zoneinfo/"
#define PROBE_SECONDS (5 * 86400L)
#define LAST_PROBE_SECONDS 7258118400 /* the year 2200 */

static long offset_seconds(time_t time)
{
    struct tm parts;
    return localtime_r(&time, &parts) ? parts.tm_gmtoff : 0;
}

/* The C library reads an unknown zone as UTC without a word, so look for its file. */
static bool is_zone(struct arena *arena, struct text name)
{
    struct text rest = name;
    text_take_while(&rest, LETTERS DIGITS "/_+-");
    struct buffer content = {0};
    bool is_read = !rest.size && file_read(arena_printf(arena, ZONE_FOLDER "%.*s", TEXT_ARG(name)),
                                           MIB, &content) == 0;
    rest = buffer_text(&content);
    bool is_zone_file = is_read && text_take_prefix(&rest, "TZif");
    buffer_free(&content);
    return is_zone_file && !text_take_prefix(&name, "right/");
}

struct zone *zone_load(struct arena *arena, struct text name)
{
    if (!is_zone(arena, name))
        return NULL;
    static pthread_mutex_t tz_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&tz_lock);
    setenv("TZ", arena_printf(arena, ":" ZONE_FOLDER "%.*s", TEXT_ARG(name)), 1);
    tzset();

    struct zone *zone = ARENA_NEW(arena, struct zone, 1);
    for (time_t from = 0; from < LAST_PROBE_SECONDS;) {
        long offset = offset_seconds(from);
        *ARENA_PUSH(arena, zone->offsets, zone->count) =
            (struct zone_offset){from * 1000, offset * 1000};
        time_t step = PROBE_SECONDS;
        while (from < LAST_PROBE_SECONDS && offset_seconds(from + step) == offset)
            from += step;
        while (step > 1) {
            step = (step + 1) / 2;
            if (offset_seconds(from + step) == offset)
                from += step;
        }
        from++;
    }
    pthread_mutex_unlock(&tz_lock);
    return zone;
}

const char *zone_hint(struct arena *arena, struct text name)
{
    glob_t found;
    if (glob(ZONE_FOLDER "[A-Z]*/*", 0, NULL, &found) != 0)
        return "; install the tzdata package";
    struct suggestion suggestion = {.given = name};
    for (size_t i = 0; i < found.gl_pathc; i++)
        suggestion_offer(&suggestion, text_of(found.gl_pathv[i] + strlen(ZONE_FOLDER)));
    const char *hint = suggestion_hint(&suggestion, arena);
    globfree(&found);
    return hint;
}
