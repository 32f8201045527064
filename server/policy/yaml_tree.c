#include "policy/yaml_tree.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/map.h"
#include "base/memory.h"

#include <yaml.h>

#define TEXT_BYTES_PER_WEIGHT 64

struct anchor {
    struct text name;
    const struct node *node;
};

struct parser {
    yaml_parser_t yaml;
    yaml_event_t event;
    struct text source;
    struct arena *arena;
    struct problems *problems;
    struct map anchors;
    size_t weight;
};

static struct place place_of(yaml_mark_t mark)
{
    return (struct place){(uint32_t)mark.line + 1, (uint32_t)mark.column + 1};
}

struct place node_place(const struct node *node)
{
    return node ? node->place : (struct place){1, 1};
}

bool node_is_null(const struct node *node)
{
    return node->kind == NODE_EMPTY ||
           (node->is_plain && (text_is(node->text, "~") || text_is(node->text, "null") ||
                               text_is(node->text, "Null") || text_is(node->text, "NULL")));
}

static struct place place_of_offset(struct text source, size_t offset)
{
    struct place place = {1, 1};
    for (size_t i = 0; i < MIN(offset, source.size); i++)
        place = source.data[i] == '\n' ? (struct place){place.line + 1, 1}
                                       : (struct place){place.line, place.column + 1};
    return place;
}

static const char *syntax_hint(const char *problem)
{
    static const char *const hints[][2] = {
        {"cannot start any token",
         "indent with spaces, not tabs, and quote text that starts with a sign"},
        {"tab character", "indent with spaces"},
        {"expected ',' or", "inside [ ] or { }, quote text that holds any of {}[],?"},
        {"mapping values are not", "check the indentation and that each colon has a plain space "
                                   "after it, and quote text that holds \": \""},
        {"expected key", "check the indentation"},
        {"alphabetic or numeric", "quote text that starts with * or &"},
        {"expected ':'", "write a colon and a space after each key"},
    };
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (strstr(problem, hints[i][0]))
            return hints[i][1];
    return NULL;
}

static bool advance(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    if (yaml_parser_parse(&parser->yaml, &parser->event))
        return true;
    const yaml_parser_t *yaml = &parser->yaml;
    const char *problem = must((void *)yaml->problem);
    if (yaml->error == YAML_READER_ERROR) {
        problems_add(parser->problems, place_of_offset(parser->source, yaml->problem_offset),
                     "%s; save the file as UTF-8", problem);
        return false;
    }
    const char *hint = syntax_hint(problem);
    const char *context = "";
    if (yaml->context && yaml->context_mark.line != yaml->problem_mark.line)
        context = arena_printf(parser->arena, " %s from line %zu", yaml->context,
                               yaml->context_mark.line + 1);
    problems_add(parser->problems, place_of(yaml->problem_mark), "not valid YAML: %s%s%s%s",
                 problem, context, hint ? "; " : "", hint ? hint : "");
    return false;
}

static bool add_weight(struct parser *parser, size_t weight)
{
    parser->weight += weight;
    if (parser->weight > MAX_YAML_NODES)
        problems_add(parser->problems, place_of(parser->event.start_mark),
                     "the file holds over %d values, counting what aliases repeat", MAX_YAML_NODES);
    return parser->weight <= MAX_YAML_NODES;
}

static bool is_merge_key(const struct node *key)
{
    return key->is_plain && text_is(key->text, "<<");
}

static void merge(struct parser *parser, struct node *map, struct map *keys,
                  const struct node *from)
{
    if (from->kind != NODE_MAP) {
        problems_add(parser->problems, from->place, "<< takes a map, or a list of maps");
        return;
    }
    for (size_t i = 0; i < from->count; i++)
        if (!map_put(keys, (void *)from->entries[i].key))
            *ARENA_PUSH(parser->arena, map->entries, map->count) = from->entries[i];
}

/* Drops bad and repeated keys, then adds what merge keys bring and the map does not have. */
static void settle_keys(struct parser *parser, struct node *map)
{
    struct arena scratch = {0};
    struct map keys = {.arena = &scratch};
    const struct node *merged = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < map->count; i++) {
        const struct node *key = map->entries[i].key;
        const struct node *first = map_find(&keys, key->text);
        if (key->kind != NODE_TEXT) {
            problems_add(parser->problems, key->place, "a key must be plain text");
        } else if (first) {
            problems_add(parser->problems, key->place, "duplicate key %s; it is first on line %u",
                         quoted(parser->arena, key->text), first->place.line);
        } else {
            map_put(&keys, (void *)key);
            if (is_merge_key(key))
                merged = map->entries[i].value;
            else
                map->entries[kept++] = map->entries[i];
        }
    }
    map->count = kept;
    if (merged && merged->kind != NODE_LIST)
        merge(parser, map, &keys, merged);
    for (size_t i = 0; merged && merged->kind == NODE_LIST && i < merged->count; i++)
        merge(parser, map, &keys, merged->entries[i].value);
    arena_free(&scratch);
}

static const struct node *parse_node(struct parser *parser, unsigned depth);

static bool parse_entries(struct parser *parser, struct node *node, unsigned depth)
{
    if (depth == MAX_YAML_DEPTH) {
        problems_add(parser->problems, node->place, "nested more than %d deep", MAX_YAML_DEPTH);
        return false;
    }
    while (advance(parser)) {
        if (parser->event.type == YAML_MAPPING_END_EVENT)
            settle_keys(parser, node);
        if (parser->event.type == YAML_MAPPING_END_EVENT ||
            parser->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        struct entry entry = {0};
        if (node->kind == NODE_MAP) {
            entry.key = parse_node(parser, depth + 1);
            if (!entry.key || !advance(parser))
                return false;
        }
        entry.value = parse_node(parser, depth + 1);
        if (!entry.value)
            return false;
        *ARENA_PUSH(parser->arena, node->entries, node->count) = entry;
    }
    return false;
}

static bool parse_scalar(struct parser *parser, struct node *node)
{
    struct text text = {(const char *)parser->event.data.scalar.value,
                        parser->event.data.scalar.length};
    node->text = arena_copy(parser->arena, text);
    node->is_plain = parser->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->kind = node->is_plain && !text.size ? NODE_EMPTY : NODE_TEXT;
    if (text_has(text, '\0'))
        problems_add(parser->problems, node->place, "text may not hold a NUL character");
    return add_weight(parser, text.size / TEXT_BYTES_PER_WEIGHT);
}

static const struct node *parse_alias(struct parser *parser)
{
    struct text name = text_of((const char *)parser->event.data.alias.anchor);
    const struct anchor *anchor = map_find(&parser->anchors, name);
    if (!anchor)
        problems_add(parser->problems, place_of(parser->event.start_mark),
                     "no anchor %s is complete before this alias", quoted(parser->arena, name));
    return anchor && add_weight(parser, anchor->node->weight) ? anchor->node : NULL;
}

/* Starts on the node's first event, and ends on its last. */
static const struct node *parse_node(struct parser *parser, unsigned depth)
{
    const yaml_event_t *event = &parser->event;
    if (event->type == YAML_ALIAS_EVENT)
        return parse_alias(parser);

    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    struct node *node = ARENA_NEW(parser->arena, struct node, 1);
    node->place = place_of(event->start_mark);
    node->kind = event->type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    const yaml_char_t *name = node->kind == NODE_MAP ? event->data.mapping_start.anchor
                              : is_scalar            ? event->data.scalar.anchor
                                                     : event->data.sequence_start.anchor;
    struct anchor *anchor = NULL;
    if (name) {
        anchor = ARENA_NEW(parser->arena, struct anchor, 1);
        *anchor = (struct anchor){arena_copy(parser->arena, text_of((const char *)name)), node};
    }

    size_t weight_before = parser->weight;
    if (!add_weight(parser, 1) ||
        !(is_scalar ? parse_scalar(parser, node) : parse_entries(parser, node, depth)))
        return NULL;
    node->weight = parser->weight - weight_before;
    /* Only now, so that nothing can contain itself. */
    if (anchor)
        map_put(&parser->anchors, anchor);
    return node;
}

static const struct node *parse_stream(struct parser *parser)
{
    static const struct node nothing = {.place = {1, 1}};
    const struct node *root = &nothing;
    while (advance(parser)) {
        if (parser->event.type == YAML_STREAM_END_EVENT)
            return root;
        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const struct node *document = advance(parser) ? parse_node(parser, 0) : NULL;
        if (!document)
            return NULL;
        if (root->kind == NODE_EMPTY)
            root = document;
        else if (document->kind != NODE_EMPTY)
            problems_add(parser->problems, document->place,
                         "a second YAML document starts here; remove the --- before it");
    }
    return NULL;
}

const struct node *yaml_tree_parse(struct text source, struct problems *problems)
{
    struct parser parser = {
        .source = source,
        .arena = problems->arena,
        .problems = problems,
        .anchors = {.arena = problems->arena},
    };
    must(yaml_parser_initialize(&parser.yaml) ? &parser : NULL);
    yaml_parser_set_input_string(
        &parser.yaml, (const unsigned char *)(source.size ? source.data : ""), source.size);
    const struct node *root = parse_stream(&parser);
    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.yaml);
    return root;
}
