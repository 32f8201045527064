#include "policy/route.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/suggest.h"

#include <ctype.h>
#include <stdlib.h>

struct route_node {
    struct text literal;
    struct map children;
    struct route_node *wildcard;
    struct route *ending_here;
    struct route *with_rest;
};

struct search {
    struct arena *arena;
    struct text method;
    const struct segments *reading;
    struct route_hits *hits;
};

/* A misspelt method would match nothing, and so switch its limit off without a word. */
static const char *parse_method(struct arena *arena, struct text method, struct route *route)
{
    static const char *const known[] = {
        "GET",    "HEAD",   "POST",     "PUT",       "PATCH", "DELETE", "OPTIONS", "CONNECT",
        "TRACE",  "QUERY",  "PROPFIND", "PROPPATCH", "MKCOL", "COPY",   "MOVE",    "LOCK",
        "UNLOCK", "REPORT", "SEARCH",   "PURGE",     "LINK",  "UNLINK", "MERGE",   "MKCALENDAR",
    };
    struct suggestion suggestion = {.given = method};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (text_equal_folded(method, text_of(known[i]))) {
            route->method = text_of(known[i]);
            return NULL;
        }
        suggestion_offer(&suggestion, text_of(known[i]));
    }
    if (!text_is_http_token(method) || text_has(method, '|') || text_has(method, '*'))
        return "give one method for each entry, or none for all methods";
    return arena_printf(arena, "unknown method %s%s", quoted(arena, method),
                        suggestion_hint(&suggestion, arena));
}

static const char *parse_segment(struct arena *arena, struct text text, struct route *route)
{
    if (route->has_rest)
        return "** can only be the last segment";
    if (text_is(text, "**")) {
        route->has_rest = true;
        return NULL;
    }
    if (route->segment_count == MAX_ROUTE_SEGMENTS)
        return arena_printf(arena, "it has more than %d segments", MAX_ROUTE_SEGMENTS);
    if (text_is(text, ".") || text_is(text, ".."))
        return "write it without . or .. segments";

    struct route_segment segment = {0};
    struct text rest = text;
    bool is_braced = text_take_prefix(&rest, "{");
    if (is_braced || text_take_prefix(&rest, ":")) {
        segment.name = arena_copy(arena, text_take_while(&rest, LETTERS DIGITS "_-"));
        if (!segment.name.size || !text_is(rest, is_braced ? "}" : ""))
            return "a named segment is just :NAME or {NAME}, with letters, digits, _ and -";
        if (route_find_name(route, segment.name) >= 0)
            return "two of its segments have the same name";
    } else if (!text_is(text, "*")) {
        if (text_has(text, '*') || text_has(text, '{') || text_has(text, '}'))
            return "a wildcard is a whole segment: * for one, or a last ** for any rest";
        segment.literal = path_normalise_segment(arena, text);
    }
    *ARENA_PUSH(arena, route->segments, route->segment_count) = segment;
    return NULL;
}

struct text route_format(struct arena *arena, const struct route *route, bool has_names)
{
    struct buffer out = {.arena = arena};
    buffer_add(&out, route->method);
    buffer_add_string(&out, route->method.size ? " " : "");
    for (size_t i = 0; i < route->segment_count; i++) {
        buffer_add_char(&out, '/');
        const struct route_segment *segment = &route->segments[i];
        bool is_named = has_names && segment->name.size;
        buffer_add_string(&out, is_named ? ":" : "");
        escape_percent(&out, is_named ? segment->name : text_or(segment->literal, TEXT("*")));
    }
    buffer_add_string(&out, route->has_rest ? "/**" : route->segment_count ? "" : "/");
    return buffer_text(&out);
}

const char *route_parse(struct arena *arena, struct text text, struct route *route)
{
    text = text_trim(text);
    size_t method_size = 0;
    while (method_size < text.size && text.data[method_size] != '/')
        method_size++;
    struct text path = text_skip(text, method_size);
    if (!path.size || (method_size && !isspace((unsigned char)text.data[method_size - 1])))
        return "write it as /path or METHOD /path, with no scheme or host";
    if (text_has(path, '?') || text_has(path, '#'))
        return "a route has no query or fragment; to tell such calls apart, use `when` with an "
               "attribute";
    if (text_has(path, ' ') || text_has(path, '\t') || text_has(path, '\n'))
        return "give each route as a list entry of its own, and write a space in a path as %20";

    const char *problem = NULL;
    if (method_size)
        problem = parse_method(arena, text_trim((struct text){text.data, method_size}), route);
    while (!problem && path.size) {
        struct text segment = text_take_until(&path, '/');
        if (segment.size)
            problem = parse_segment(arena, segment, route);
    }
    route->text = route_format(arena, route, false);
    return problem;
}

int route_find_name(const struct route *route, struct text name)
{
    for (size_t i = 0; i < route->segment_count; i++)
        if (text_equal(route->segments[i].name, name))
            return (int)i;
    return -1;
}

static struct route_node *new_node(struct arena *arena, struct text literal)
{
    struct route_node *node = ARENA_NEW(arena, struct route_node, 1);
    node->literal = literal;
    node->children.arena = arena;
    return node;
}

void routes_add(struct routes *routes, struct arena *arena, struct route *route)
{
    if (!routes->root)
        routes->root = new_node(arena, TEXT(""));
    struct route_node *node = routes->root;
    for (size_t i = 0; i < route->segment_count; i++) {
        struct text literal = route->segments[i].literal;
        struct route_node *child =
            literal.size ? map_find(&node->children, literal) : node->wildcard;
        if (!child) {
            child = new_node(arena, literal);
            if (literal.size)
                map_put(&node->children, child);
            else
                node->wildcard = child;
        }
        node = child;
    }
    struct route **list = route->has_rest ? &node->with_rest : &node->ending_here;
    route->order = routes->count++;
    route->next = *list;
    *list = route;
}

static bool accepts(const struct route *route, const struct search *search)
{
    bool loosens = route->role >= ROUTE_EXCEPTED;
    if (loosens && search->hits->path.is_odd)
        return false;
    if (!route->method.size || !search->method.size)
        return !route->method.size || !loosens;
    return text_equal_folded(route->method, search->method) ||
           (text_is(route->method, "GET") && text_equal_folded(search->method, TEXT("HEAD")));
}

static void collect(const struct search *search, const struct route *route)
{
    struct route_hits *hits = search->hits;
    for (; route; route = route->next)
        if (accepts(route, search))
            *ARENA_PUSH(search->arena, hits->items, hits->count) =
                (struct route_hit){route, search->reading};
}

static void descend(const struct search *search, const struct route_node *node, size_t depth)
{
    if (!node)
        return;
    collect(search, node->with_rest);
    if (depth == search->reading->count) {
        collect(search, node->ending_here);
        return;
    }
    descend(search, map_find(&node->children, search->reading->items[depth]), depth + 1);
    descend(search, node->wildcard, depth + 1);
}

static int compare_hits(const void *left, const void *right)
{
    const struct route_hit *a = left;
    const struct route_hit *b = right;
    if (a->route != b->route)
        return a->route->order < b->route->order ? -1 : 1;
    return (a->reading > b->reading) - (a->reading < b->reading);
}

void routes_match(const struct routes *routes, struct arena *arena, struct text method,
                  struct text target, struct route_hits *hits)
{
    hits->items = NULL;
    hits->count = hits->path.reading_count = 0;
    if (!routes->root || !target.size)
        return;
    path_read(arena, target, &hits->path);
    for (size_t i = 0; i < hits->path.reading_count; i++)
        descend(&(struct search){arena, method, &hits->path.readings[i], hits}, routes->root, 0);
    if (hits->count > 1)
        qsort(hits->items, hits->count, sizeof *hits->items, compare_hits);
}
