#include "policy/reader.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "base/timestamp.h"
#include "policy/host.h"
#include "policy/rate_text.h"

#include <assert.h>

#define MAX_FIELDS 32

static const char *describe(const struct node *node)
{
    static const char *const kinds[] = {"nothing", "a single value", "a list", "a map"};
    return kinds[node->kind];
}

size_t read_map(struct reader *reader, const struct node *node, const char *what,
                const struct entry **entries)
{
    *entries = NULL;
    if (!node || node_is_null(node))
        return 0;
    if (node->kind != NODE_MAP) {
        COMPLAIN(reader, node, "%s must be a map of `key: value` lines, not %s", what,
                 describe(node));
        return 0;
    }
    *entries = node->entries;
    return node->count;
}

size_t read_list(struct reader *reader, const struct node *node, const struct entry **entries)
{
    *entries = NULL;
    if (!node)
        return 0;
    if (node->kind == NODE_EMPTY || (node->kind == NODE_LIST && !node->count)) {
        COMPLAIN(reader, node, "this list is empty; give it an entry, or remove its key");
        return 0;
    }
    if (node->kind == NODE_LIST) {
        *entries = node->entries;
        return node->count;
    }
    struct entry *only = ARENA_NEW(reader->scratch, struct entry, 1);
    only->value = node;
    *entries = only;
    return 1;
}

bool read_text(struct reader *reader, const struct node *node, const char *what, struct text *text)
{
    if (node && node->kind != NODE_TEXT)
        COMPLAIN(reader, node, "expected %s, found %s", what, describe(node));
    if (!node || node->kind != NODE_TEXT)
        return false;
    *text = node->text;
    return true;
}

static void complain_of_choice(struct reader *reader, const struct node *node, const char *what,
                               const char *const *choices)
{
    struct arena *scratch = reader->scratch;
    struct suggestion suggestion = {.given = node->text};
    struct buffer all = {.arena = scratch};
    struct text after_dot = node->text;
    text_take_until(&after_dot, '.');
    for (size_t i = 0; choices[i]; i++) {
        bool takes_name = choices[i][strlen(choices[i]) - 1] == '.';
        struct text name = takes_name ? text_or(after_dot, TEXT("NAME")) : TEXT("");
        suggestion_offer(&suggestion,
                         text_of(arena_printf(scratch, "%s%.*s", choices[i], TEXT_ARG(name))));
        buffer_printf(&all, "%s%s%s", i ? ", " : "; expected one of: ", choices[i],
                      takes_name ? "NAME" : "");
    }
    const char *hint = suggestion_hint(&suggestion, scratch);
    COMPLAIN(reader, node, "unknown %s %s%s", what, QUOTE(reader, node),
             *hint ? hint : buffer_string(&all));
}

int read_choice(struct reader *reader, const struct node *node, const char *what,
                const char *const *choices, struct text *name)
{
    struct text text;
    if (!read_text(reader, node, "a word", &text))
        return -1;
    for (int i = 0; choices[i]; i++) {
        struct text rest = text;
        bool takes_name = choices[i][strlen(choices[i]) - 1] == '.';
        if (!text_take_prefix(&rest, choices[i]) || takes_name != (rest.size > 0))
            continue;
        if (name)
            *name = arena_copy(reader->arena, rest);
        return i;
    }
    if (!problems_are_full(&reader->problems))
        complain_of_choice(reader, node, what, choices);
    return -1;
}

void read_fields(struct reader *reader, const struct node *node, const char *what,
                 const struct field *fields)
{
    const char *keys[MAX_FIELDS] = {0};
    for (size_t i = 0; fields[i].key; i++) {
        assert(i + 1 < MAX_FIELDS);
        keys[i] = fields[i].key;
        *fields[i].node = NULL;
    }
    const struct entry *entries;
    size_t count = read_map(reader, node, what, &entries);
    for (size_t i = 0; i < count; i++) {
        int index = read_choice(reader, entries[i].key, "key", keys, NULL);
        if (index >= 0)
            *fields[index].node = entries[i].value;
    }
}

bool read_name(struct reader *reader, const struct node *node, struct text *name)
{
    struct text text;
    if (!read_text(reader, node, "a name", &text))
        return false;
    if (!text.size || text.size > MAX_NAME_BYTES) {
        COMPLAIN(reader, node, "a name must be 1 to %d bytes long", MAX_NAME_BYTES);
        return false;
    }
    *name = arena_copy(reader->arena, text);
    return true;
}

bool read_bool(struct reader *reader, const struct node *node, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    struct text text;
    if (!read_text(reader, node, "true or false", &text))
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_equal_folded(text, text_of(words[i]))) {
            *value = i % 2;
            return true;
        }
    }
    COMPLAIN(reader, node, "expected true or false, found %s", QUOTE(reader, node));
    return false;
}

static bool is_fine(struct reader *reader, const struct node *node, const char *what,
                    const char *problem)
{
    if (problem)
        COMPLAIN(reader, node, "bad %s %s: %s", what, QUOTE(reader, node), problem);
    return !problem;
}

bool read_amount(struct reader *reader, const struct node *node, uint64_t least, uint64_t most,
                 uint64_t *amount)
{
    struct text text;
    uint64_t value;
    if (!read_text(reader, node, "a number", &text) ||
        !is_fine(reader, node, "number", amount_parse(text, &value)))
        return false;
    if (value < least || value > most) {
        COMPLAIN(reader, node, "this number must be at %s %lu", value < least ? "least" : "most",
                 value < least ? least : most);
        return false;
    }
    *amount = value;
    return true;
}

bool read_rate(struct reader *reader, const struct node *node, struct rate *rate)
{
    struct text text;
    struct rate value;
    if (!read_text(reader, node, "a rate such as 120/minute", &text) ||
        !is_fine(reader, node, "rate", rate_parse(reader->scratch, text, &value)))
        return false;
    *rate = value;
    return true;
}

bool read_concurrent(struct reader *reader, const struct node *node, struct rate *rate)
{
    if (node && node->kind == NODE_TEXT && text_equal_folded(node->text, TEXT("unlimited")))
        return rate->is_unlimited = true;
    rate->is_concurrent |= node != NULL;
    return read_amount(reader, node, 0, MAX_AMOUNT, &rate->count);
}

bool read_length(struct reader *reader, const struct node *node, uint64_t *length_ms)
{
    struct text text;
    return read_text(reader, node, "a length of time such as 10m", &text) &&
           is_fine(reader, node, "length", length_parse(reader->scratch, text, length_ms));
}

bool read_time(struct reader *reader, const struct node *node, uint64_t *time_ms)
{
    struct text text;
    return read_text(reader, node, "a date", &text) &&
           is_fine(reader, node, "date", timestamp_parse(text, time_ms));
}

bool read_header_name(struct reader *reader, const struct node *node, struct text *name)
{
    return read_name(reader, node, name) &&
           is_fine(reader, node, "header name",
                   text_is_http_token(*name) ? NULL : "use letters, digits and dashes");
}

void *read_reference(struct reader *reader, const struct node *node, const char *what,
                     const struct map *declared)
{
    struct text name;
    if (!read_text(reader, node, "a name", &name))
        return NULL;
    void *found = map_find(declared, name);
    if (!found && !problems_are_full(&reader->problems))
        COMPLAIN(reader, node, "the %s %s is not declared under `%ss`%s", what, QUOTE(reader, node),
                 what, suggestion_among(declared, name, reader->scratch));
    return found;
}

struct text *read_host(struct reader *reader, const struct node *node)
{
    struct text text;
    if (!read_text(reader, node, "a host name", &text))
        return NULL;
    char bytes[MAX_HOST_NAME_BYTES];
    struct text *host = ARENA_NEW(reader->arena, struct text, 1);
    *host = arena_copy(reader->arena, host_normalise(text, bytes));
    const char *problem = host->size && !text_has(text, '/')
                              ? NULL
                              : "write one name, such as api.example.com, with no scheme, path or "
                                "wildcard, and in its xn-- form if it is not ASCII";
    return is_fine(reader, node, "host", problem) ? host : NULL;
}

void read_range(struct reader *reader, const struct node *node, struct address_range *range)
{
    struct text text;
    if (read_text(reader, node, "an address", &text) && !address_range_parse(text, range))
        is_fine(reader, node, "address", "write an IP address, or a range such as 10.0.0.0/8");
}

void read_ranges(struct reader *reader, const struct node *node, struct address_ranges *ranges)
{
    const struct entry *entries;
    ranges->count = read_list(reader, node, &entries);
    ranges->items = ARENA_NEW(reader->arena, struct address_range, ranges->count);
    for (size_t i = 0; i < ranges->count; i++)
        read_range(reader, entries[i].value, &ranges->items[i]);
}

struct route *read_route(struct reader *reader, const struct node *node, enum route_role role,
                         const struct limit *limit)
{
    struct text text;
    if (!read_text(reader, node, "a route such as POST /v1/items", &text) ||
        problems_are_full(&reader->problems))
        return NULL;
    if (reader->policy->routes.count == MAX_ROUTES) {
        COMPLAIN(reader, node, "the policy has more than %d routes", MAX_ROUTES);
        return NULL;
    }
    struct route *route = ARENA_NEW(reader->arena, struct route, 1);
    *route = (struct route){.role = role, .limit = limit};
    if (!is_fine(reader, node, "route", route_parse(reader->arena, text, route)))
        return NULL;
    routes_add(&reader->policy->routes, reader->arena, route);
    return route;
}

void read_routes(struct reader *reader, const struct node *node, enum route_role role,
                 const struct limit *limit)
{
    /* These lists loosen, so an empty one can only mean "none". */
    if (node && (node_is_null(node) || (node->kind == NODE_LIST && !node->count)))
        return;
    const struct entry *entries;
    size_t count = read_list(reader, node, &entries);
    for (size_t i = 0; i < count; i++)
        read_route(reader, entries[i].value, role, limit);
}
