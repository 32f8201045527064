#include "policy/zone.h"

#include "base/bounds.h"
#include "base/file.h"
#include "base/suggest.h"
#include "policy/tzif.h"

#include <glob.h>

#define ZONE_FOLDER "/usr/share/zoneinfo/"

struct zone *zone_load(struct arena *arena, struct text name)
{
    struct text rest = name;
    text_take_while(&rest, LETTERS DIGITS "/_+-");
    struct buffer content = {0};
    bool is_read = !rest.size && file_read(arena_printf(arena, ZONE_FOLDER "%.*s", TEXT_ARG(name)),
                                           MIB, &content) == 0;
    struct zone *zone = is_read ? tzif_read(arena, buffer_text(&content)) : NULL;
    buffer_free(&content);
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
