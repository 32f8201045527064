#include "replay/summary.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "command/columns.h"
#include "observe/cause.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* Refusals by one cause, of one caller or, if `caller` is empty, of all. */
struct row {
    struct text key;
    struct text cause;
    struct text caller;
    uint64_t refused[MAX_COMPARED];
    uint64_t callers[MAX_COMPARED];
};

struct summary {
    struct arena arena;
    const char *const *policy_names;
    size_t policy_count;
    uint64_t allowed[MAX_COMPARED];
    uint64_t refused[MAX_COMPARED];
    struct map causes;
    struct map callers;
    struct buffer key;
    struct line_range {
        uint64_t first, last;
    } * unread;
    size_t unread_range_count;
    uint64_t unread_count;
};

struct summary *summary_create(const char *const *policy_names, size_t count)
{
    struct summary *summary = must(calloc(1, sizeof *summary));
    summary->policy_names = policy_names;
    summary->policy_count = count;
    summary->causes.arena = summary->callers.arena = summary->key.arena = &summary->arena;
    return summary;
}

void summary_free(struct summary *summary)
{
    if (summary)
        arena_free(&summary->arena);
    free(summary);
}

static struct row *find_row(struct summary *summary, struct map *rows, struct text key,
                            size_t cause_size)
{
    struct row *row = map_find(rows, key);
    if (!row) {
        row = ARENA_NEW(&summary->arena, struct row, 1);
        row->key = arena_copy(&summary->arena, key);
        row->cause = (struct text){row->key.data, cause_size};
        row->caller = text_skip(row->key, MIN(cause_size + 1, key.size));
        map_put(rows, row);
    }
    return row;
}

static void count_refusal(struct summary *summary, size_t policy, const struct decision *decision,
                          struct text cause, const char *note)
{
    struct buffer *key = &summary->key;
    key->size = 0;
    buffer_add(key, cause);
    buffer_add_string(key, note);
    size_t cause_size = key->size;
    struct row *total = find_row(summary, &summary->causes, buffer_text(key), cause_size);
    buffer_add_char(key, '\0');
    if (decision->caller.holder.size)
        buffer_add(key, decision->caller.holder);
    else
        write_counted_address(key, decision);
    struct row *own = find_row(summary, &summary->callers, buffer_text(key), cause_size);
    total->refused[policy]++;
    total->callers[policy] += own->refused[policy]++ == 0;
}

void summary_add(struct summary *summary, size_t policy, const struct decision *decision)
{
    if (decision_traits(decision)->is_correction || decision->is_repeat)
        return;
    bool is_allowed = decision->reply.outcome == OUTCOME(ALLOWED);
    (is_allowed ? summary->allowed : summary->refused)[policy]++;
    if (!is_allowed)
        count_refusal(summary, policy, decision, refusal_cause(decision), "");
    for (size_t i = 0; is_allowed && i < decision->match_count; i++)
        if (decision->matches[i].state.exceeded)
            count_refusal(summary, policy, decision, decision->matches[i].limit->name, " (shadow)");
}

void summary_add_unread(struct summary *summary, uint64_t line_number)
{
    summary->unread_count++;
    if (!line_number)
        return;
    struct line_range *last =
        summary->unread_range_count ? &summary->unread[summary->unread_range_count - 1] : NULL;
    if (last && last->last + 1 == line_number)
        last->last = line_number;
    else
        *ARENA_PUSH(&summary->arena, summary->unread, summary->unread_range_count) =
            (struct line_range){line_number, line_number};
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = *(const struct row *const *)left;
    const struct row *b = *(const struct row *const *)right;
    uint64_t most_a = MAX(a->refused[0], a->refused[1]);
    uint64_t most_b = MAX(b->refused[0], b->refused[1]);
    return most_a != most_b ? (most_a < most_b) - (most_a > most_b) : text_compare(a->key, b->key);
}

static struct row **sorted_rows(struct summary *summary, const struct map *map)
{
    return (struct row **)map_sorted(map, &summary->arena, compare_rows);
}

static void print_rows(struct summary *summary, const struct map *map, size_t top)
{
    bool is_by_caller = map == &summary->callers;
    bool is_compared = summary->policy_count > 1;
    struct columns columns = {.arena = &summary->arena};
    columns_heading(&columns,
                    is_by_caller  ? (is_compared ? "CALLER\tREFUSED BY\tCALLS (A)\tCALLS (B)"
                                                 : "CALLER\tREFUSED BY\tCALLS")
                    : is_compared ? "REFUSED BY\tCALLS (A)\tCALLERS (A)\tCALLS (B)\tCALLERS (B)"
                                  : "REFUSED BY\tCALLS\tCALLERS");
    struct row **rows = sorted_rows(summary, map);
    for (size_t i = 0; i < MIN(top, map->count); i++) {
        if (is_by_caller)
            columns_text(&columns, rows[i]->caller);
        columns_text(&columns, rows[i]->cause);
        for (size_t policy = 0; policy < summary->policy_count; policy++) {
            columns_number(&columns, rows[i]->refused[policy]);
            if (!is_by_caller)
                columns_number(&columns, rows[i]->callers[policy]);
        }
        columns_end_row(&columns);
    }
    putchar('\n');
    columns_print(&columns);
    if (map->count > top)
        printf("and %zu more; --top N shows them\n", map->count - top);
}

static void print_for_people(struct summary *summary, size_t top)
{
    struct columns totals = {.arena = &summary->arena};
    columns_heading(&totals, "POLICY\tALLOWED\tREFUSED");
    for (size_t i = 0; i < summary->policy_count; i++) {
        const char *label = summary->policy_count == 1 ? "" : i ? "B: " : "A: ";
        columns_text(&totals, text_of(arena_printf(&summary->arena, "%s%s", label,
                                                   summary->policy_names[i])));
        columns_number(&totals, summary->allowed[i]);
        columns_number(&totals, summary->refused[i]);
        columns_end_row(&totals);
    }
    columns_print(&totals);
    if (summary->causes.count) {
        print_rows(summary, &summary->causes, SIZE_MAX);
        print_rows(summary, &summary->callers, top);
    }
    if (map_find(&summary->causes, TEXT("unauthenticated")) && !summary->allowed[0])
        printf(
            "\nNo call got in. A log names holders only as the snippets write it. If these callers "
            "have no key, try `anonymous: allow` with limits per ip.\n");
    if (!summary->unread_count)
        return;
    printf("\n%lu unreadable line%s%s", summary->unread_count,
           summary->unread_count == 1 ? "" : "s", summary->unread_range_count ? ":" : "");
    for (size_t i = 0; i < MIN(summary->unread_range_count, MAX_REPORTED_LINES); i++) {
        const struct line_range *range = &summary->unread[i];
        printf(range->first == range->last ? "%s %lu" : "%s %lu-%lu", i ? "," : "", range->first,
               range->last);
    }
    printf(summary->unread_range_count > MAX_REPORTED_LINES ? ", and more, which --json lists\n"
                                                            : "\n");
}

static json_t *rows_as_json(struct summary *summary, const struct map *map, size_t top,
                            size_t policy)
{
    json_t *list = json_array();
    struct row **rows = sorted_rows(summary, map);
    for (size_t i = 0; i < MIN(top, map->count); i++) {
        if (!rows[i]->refused[policy])
            continue;
        json_t *row = json_pack("{s:s%, s:I}", "cause", rows[i]->cause.data, rows[i]->cause.size,
                                "refused", (json_int_t)rows[i]->refused[policy]);
        if (map == &summary->callers)
            json_object_set_new(row, "caller",
                                json_stringn(rows[i]->caller.data, rows[i]->caller.size));
        else
            json_object_set_new(row, "callers", json_integer((json_int_t)rows[i]->callers[policy]));
        json_array_append_new(list, row);
    }
    return list;
}

static void print_as_json(struct summary *summary, size_t top)
{
    json_t *policies = json_array();
    for (size_t i = 0; i < summary->policy_count; i++)
        json_array_append_new(
            policies,
            json_pack("{s:s, s:I, s:I, s:o, s:o}", "policy",
                      printable(&summary->arena, text_of(summary->policy_names[i])), "allowed",
                      (json_int_t)summary->allowed[i], "refused", (json_int_t)summary->refused[i],
                      "causes", rows_as_json(summary, &summary->causes, SIZE_MAX, i), "callers",
                      rows_as_json(summary, &summary->callers, top, i)));
    json_t *ranges = json_array();
    for (size_t i = 0; i < summary->unread_range_count; i++)
        json_array_append_new(ranges, json_pack("[I, I]", (json_int_t)summary->unread[i].first,
                                                (json_int_t)summary->unread[i].last));
    json_t *all = json_pack("{s:o, s:I, s:o}", "policies", policies, "unreadableCount",
                            (json_int_t)summary->unread_count, "unreadableLines", ranges);
    json_dumpf(all, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(all);
}

void summary_print(struct summary *summary, size_t top, bool as_json)
{
    (as_json ? print_as_json : print_for_people)(summary, top);
}
