#include "base/suggest.h"

#include "base/escape.h"
#include "base/memory.h"

#include <ctype.h>

#define MAX_COMPARED_BYTES 48
#define MAX_COMPARED_SLOTS 4096

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(struct text a, struct text b)
{
    size_t cost[MAX_COMPARED_BYTES + 1][MAX_COMPARED_BYTES + 1];
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + !same_letter(a.data[i - 1], b.data[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.data[i - 1], b.data[j - 2]) &&
                same_letter(a.data[i - 2], b.data[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a.size][b.size];
}

void suggestion_offer(struct suggestion *suggestion, struct text name)
{
    struct text given = suggestion->given;
    if (given.size > MAX_COMPARED_BYTES || name.size > MAX_COMPARED_BYTES)
        return;
    size_t distance = edit_distance(given, name);
    size_t shorter = MIN(given.size, name.size);
    bool is_shortening = shorter >= 3 && text_equal_folded((struct text){given.data, shorter},
                                                           (struct text){name.data, shorter});
    bool is_near = is_shortening || distance <= (MAX(given.size, name.size) + 2) / 3;
    if (is_near && (!suggestion->best.size || distance < suggestion->best_distance)) {
        suggestion->best = name;
        suggestion->best_distance = distance;
    }
}

const char *suggestion_hint(const struct suggestion *suggestion, struct arena *arena)
{
    if (!suggestion->best.size)
        return "";
    return arena_printf(arena, "; did you mean %s?", quoted(arena, suggestion->best));
}

const char *suggestion_among(const struct map *names, struct text given, struct arena *arena)
{
    struct suggestion suggestion = {.given = given};
    size_t cursor = 0;
    for (const struct text *name; cursor < MAX_COMPARED_SLOTS && (name = map_next(names, &cursor));)
        suggestion_offer(&suggestion, *name);
    return suggestion_hint(&suggestion, arena);
}
