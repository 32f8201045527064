#include "ratelimit/read_domain.h"

#include "base/bounds.h"
#include "base/hash.h"
#include "base/memory.h"
#include "policy/reader.h"
#include "ratelimit/metadata.h"
#include "ratelimit/naming.h"

#include <stdlib.h>

enum key {
    KEY_DOMAIN,
    KEY_DESCRIPTORS,
    KEY_KEY,
    KEY_VALUE,
    KEY_RATE_LIMIT,
    KEY_SHADOW_MODE,
    KEY_QUOTA_MODE,
    KEY_SHARE_THRESHOLD,
    KEY_DETAILED_METRIC,
    KEY_VALUE_TO_METRIC,
    KEY_METADATA,
    KEY_UNIT,
    KEY_REQUESTS_PER_UNIT,
    KEY_UNLIMITED,
    KEY_REPLACES,
    KEY_NAME,
    KEY_COUNT,
};

static const char *const key_names[KEY_COUNT + 1] = {
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "shadow_mode",
    "quota_mode",
    "share_threshold",
    "detailed_metric",
    "value_to_metric",
    "metadata",
    "unit",
    "requests_per_unit",
    "unlimited",
    "replaces",
    "name",
};

struct domain_reader {
    struct reader reader;
    struct ratelimit_config *config;
    struct problems warnings;
    size_t *node_count;
};

/* By key; NULL where it is left out or null. */
struct fields {
    const struct node *of[KEY_COUNT];
};

/* That server knows one list of keys for the whole file, and ignores those that are out of place.
 * Here the keys from `first` to `last` belong. */
static struct fields read_keys(struct domain_reader *own, const struct node *node, const char *what,
                               enum key first, enum key last)
{
    struct fields fields = {0};
    const struct entry *entries;
    size_t count = read_map(&own->reader, node, what, &entries);
    for (const struct entry *entry = entries; count && entry < entries + count; entry++) {
        int key = read_choice(&own->reader, entry->key, "key", key_names, NULL);
        if (key >= (int)first && key <= (int)last)
            fields.of[key] = node_is_null(entry->value) ? NULL : entry->value;
        else if (key >= 0)
            problems_add(&own->warnings, entry->key->place, "`%s` has no effect in %s",
                         key_names[key], what);
    }
    return fields;
}

static size_t read_items(struct reader *reader, const struct node *node, const char *what)
{
    if (node && node->kind != NODE_LIST)
        COMPLAIN(reader, node, "%s must be a list, with a dash before each entry", what);
    return node && node->kind == NODE_LIST ? node->count : 0;
}

static struct text read_copy(struct reader *reader, const struct node *node)
{
    struct text text = {0};
    read_text(reader, node, "text", &text);
    return arena_copy(reader->arena, text);
}

static bool read_flag(struct reader *reader, const struct node *node)
{
    bool is_set = false;
    if (node && !yaml_to_bool(node->text, &is_set))
        read_bool(reader, node, &is_set);
    return is_set;
}

static uint32_t read_count(struct reader *reader, const struct node *node)
{
    double count = 0;
    if (node && !(yaml_to_number(node->text, &count) && count >= 0 && count <= UINT32_MAX &&
                  count == (uint32_t)count)) {
        COMPLAIN(reader, node, "`requests_per_unit` must be a whole number from 0 to %u",
                 UINT32_MAX);
        return 0;
    }
    return (uint32_t)count;
}

static unsigned read_unit(struct reader *reader, const struct node *block, const struct node *node,
                          bool is_unlimited)
{
    static const char *const units[] = {"second", "minute", "hour", "day",
                                        "month",  "year",   "week", NULL};
    struct node lowered = node ? *node : (struct node){0};
    lowered.text = arena_lower(reader->scratch, lowered.text);
    for (unsigned i = 0; units[i]; i++) {
        if (!text_is(lowered.text, units[i]))
            continue;
        if (is_unlimited)
            COMPLAIN(reader, node, "an unlimited rule has no `unit`; remove one of the two");
        return ENVOY_UNIT(SECOND) + i;
    }
    if (!is_unlimited && node)
        read_choice(reader, &lowered, "unit", units, NULL);
    else if (!is_unlimited)
        COMPLAIN(reader, block,
                 "a `rate_limit` needs a `unit`, such as minute, or `unlimited: true`");
    return ENVOY_UNIT(UNKNOWN);
}

static struct rule *add_rule(struct domain_reader *own, struct text path, uint64_t identity)
{
    struct arena *arena = own->reader.arena;
    struct rule *rule = ARENA_NEW(arena, struct rule, 1);
    struct text name = rule_name_make(arena, path, identity);
    rule->limit = (struct limit){
        .name = name,
        .header_name = name,
        .stored_name = name,
        .identity = identity,
        .algorithm = &fixed_window,
        .unit = TEXT(REQUESTS_UNIT),
        .counts_requests = true,
        .counts_first = true,
        .is_shadow = own->config->options.is_shadow,
    };
    rule->reported.base.descriptor = &ENVOY_TYPE(rate_limit);
    *ARENA_PUSH(arena, own->config->rules, own->config->rule_count) = rule;
    return rule;
}

static void read_rate_limit(struct domain_reader *own, const struct node *block, struct rule *rule)
{
    struct reader *reader = &own->reader;
    struct fields fields = read_keys(own, block, "a `rate_limit`", KEY_UNIT, KEY_NAME);
    bool is_unlimited = read_flag(reader, fields.of[KEY_UNLIMITED]);
    rule->reported.name = to_wire(read_copy(reader, fields.of[KEY_NAME]));
    rule->reported.requests_per_unit = read_count(reader, fields.of[KEY_REQUESTS_PER_UNIT]);
    rule->reported.unit = read_unit(reader, block, fields.of[KEY_UNIT], is_unlimited);
    rule->limit.rate = ratelimit_rate(rule->reported.requests_per_unit, rule->reported.unit);
    rule->limit.rate.is_unlimited = is_unlimited;

    size_t count = read_items(reader, fields.of[KEY_REPLACES], "`replaces`");
    for (size_t i = 0; i < count; i++) {
        const struct node *item = fields.of[KEY_REPLACES]->entries[i].value;
        struct text name = read_copy(
            reader,
            read_keys(own, item, "an entry of `replaces`", KEY_NAME, KEY_NAME).of[KEY_NAME]);
        if (!name.size || text_equal(name, from_wire(rule->reported.name)))
            COMPLAIN(reader, item, "an entry of `replaces` needs the `name` of another rule");
        *ARENA_PUSH(reader->arena, rule->replaces, rule->replaced_count) = name;
    }
}

/* Where a node is. */
struct position {
    struct text path;
    uint64_t identity;
    bool has_open_value; /* so that callers can bring any number of its counters */
};

static void read_descriptors(struct domain_reader *own, const struct node *list,
                             struct rule_node *parent, struct position position);

static void add_child(struct reader *reader, const struct node *item, struct rule_node *parent,
                      struct rule_node *node)
{
    struct buffer name = {.arena = reader->scratch};
    rule_node_name(&name, node->key, node->value);
    node->name = arena_copy(reader->arena, buffer_text(&name));
    parent->children.arena = reader->arena;
    if (!node->key.size)
        COMPLAIN(reader, item, "a descriptor needs a `key`");
    else if (map_put(&parent->children, node))
        COMPLAIN(reader, item,
                 "an earlier descriptor beside this one has the same key %s and value",
                 quoted(reader->scratch, node->key));
    if (text_has(node->key, '*') || text_has(node->value, '*'))
        *ARENA_PUSH(reader->arena, parent->wildcards, parent->wildcard_count) = node;
    else if (node->shares_threshold)
        COMPLAIN(reader, item, "`share_threshold` needs a `value` with a * in it");
}

static void read_descriptor(struct domain_reader *own, const struct node *item,
                            struct rule_node *parent, struct position position)
{
    struct reader *reader = &own->reader;
    struct fields fields = read_keys(own, item, "a descriptor", KEY_DESCRIPTORS, KEY_METADATA);
    struct rule_node *node = ARENA_NEW(reader->arena, struct rule_node, 1);
    node->key = read_copy(reader, fields.of[KEY_KEY]);
    node->value = read_copy(reader, fields.of[KEY_VALUE]);
    node->shares_threshold = read_flag(reader, fields.of[KEY_SHARE_THRESHOLD]);
    node->hides_values = key_names_secret(node->key);
    add_child(reader, item, parent, node);

    position.path = rule_path_extend(reader->scratch, position.path, node);
    position.identity = hash_text(node->name, position.identity);
    position.has_open_value |= rule_node_is_open(node);
    if (fields.of[KEY_RATE_LIMIT]) {
        struct rule *rule = add_rule(own, position.path, position.identity);
        node->rule = rule;
        read_rate_limit(own, fields.of[KEY_RATE_LIMIT], rule);
        rule->limit.has_open_part = position.has_open_value;
        rule->limit.scope = position.has_open_value ? SCOPE_OPEN : SCOPE_SHARED;
        rule->is_shadow = read_flag(reader, fields.of[KEY_SHADOW_MODE]);
        rule->limit.is_shadow |= rule->is_shadow;
        rule->is_quota = read_flag(reader, fields.of[KEY_QUOTA_MODE]);
        rule->metadata = metadata_read(reader, fields.of[KEY_METADATA]);
    }
    read_descriptors(own, fields.of[KEY_DESCRIPTORS], node, position);
}

static void read_descriptors(struct domain_reader *own, const struct node *list,
                             struct rule_node *parent, struct position position)
{
    size_t count = list ? read_items(&own->reader, list, "`descriptors`") : 0;
    for (size_t i = 0; i < count && *own->node_count <= MAX_RATELIMIT_NODES; i++) {
        if (++*own->node_count > MAX_RATELIMIT_NODES)
            COMPLAIN(&own->reader, list->entries[i].value, "the files hold over %d descriptors",
                     MAX_RATELIMIT_NODES);
        else
            read_descriptor(own, list->entries[i].value, parent, position);
    }
}

static struct domain *add_domain(struct domain_reader *own, struct text name, const char *path)
{
    struct arena *arena = own->reader.arena;
    struct domain *domain = ARENA_NEW(arena, struct domain, 1);
    domain->name = name;
    domain->identity = hash_text(name, hash_text(TEXT("domain"), 0));
    domain->file = arena_copy(arena, text_of(path)).data;
    struct rule *rule =
        add_rule(own, text_of(arena_printf(own->reader.scratch, "%s.(own limit)", name.data)),
                 domain->identity);
    rule->limit.scope = SCOPE_OPEN;
    rule->limit.has_open_part = true;
    domain->own_limit = rule;
    map_put(&own->config->domains, domain);
    return domain;
}

static void read_root(struct domain_reader *own, const struct node *root, const char *path)
{
    struct reader *reader = &own->reader;
    struct fields fields = read_keys(own, root, "a file's top level", KEY_DOMAIN, KEY_DESCRIPTORS);
    struct text name = read_copy(reader, fields.of[KEY_DOMAIN]);
    struct domain *domain = map_find(&own->config->domains, name);
    if (!name.size)
        COMPLAIN(reader, root,
                 "the file needs a `domain`; every file in this folder is read as one");
    else if (domain && !own->config->options.merges_domains)
        COMPLAIN(reader, fields.of[KEY_DOMAIN],
                 "the domain %s is in %s too; set MERGE_DOMAIN_CONFIG=true to join the two",
                 quoted(reader->scratch, name), domain->file);
    domain = domain && own->config->options.merges_domains ? domain : add_domain(own, name, path);
    read_descriptors(own, fields.of[KEY_DESCRIPTORS], &domain->root,
                     (struct position){name, domain->identity, false});
}

bool domain_read(struct policy *policy, struct ratelimit_config *config, const char *path,
                 struct text source, size_t *node_count, struct policy_report *report)
{
    struct arena scratch = {0};
    struct domain_reader own = {
        {policy, &policy->arena, &scratch, .problems = {.arena = &scratch}},
        config,
        .warnings = {.arena = &scratch, .are_warnings = true},
    };
    own.node_count = node_count;
    const struct node *root = yaml_tree_parse(source, &own.reader.problems);
    if (root)
        read_root(&own, root, path);
    struct text shown = report->shows_source ? source : TEXT("");
    if (own.reader.problems.count)
        problems_write(&own.reader.problems, path, shown, &report->lines);
    else if (own.warnings.count && report->shows_source)
        problems_write(&own.warnings, path, shown, &report->lines);
    arena_free(&scratch);
    return !own.reader.problems.count;
}
