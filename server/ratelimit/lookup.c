#include "ratelimit/lookup.h"

#include "base/bounds.h"
#include "ratelimit/naming.h"
#include "wire/message.h"

#define BYTES_PER_WORK 64

/* A star stands for any text, and nothing else is special, as it would be to fnmatch(). */
static bool wildcard_matches(struct text pattern, struct text text)
{
    if (!text_has(pattern, '*'))
        return text_equal(pattern, text);
    struct text part = text_take_until(&pattern, '*');
    if (text.size < part.size || !text_equal(part, (struct text){text.data, part.size}))
        return false;
    text = text_skip(text, part.size);
    while (text_has(pattern, '*')) {
        part = text_take_until(&pattern, '*');
        const char *found = text.size ? memmem(text.data, text.size, part.data, part.size) : NULL;
        if (!found && part.size)
            return false;
        text = found ? text_skip(text, (size_t)(found - text.data) + part.size) : text;
    }
    return text.size >= pattern.size &&
           text_equal(pattern, text_skip(text, text.size - pattern.size));
}

static const struct rule_node *find_child(const struct rule_node *parent, const Pair *entry,
                                          struct buffer *scratch, size_t *work)
{
    struct text key = from_wire(entry->key), value = from_wire(entry->value);
    size_t start = scratch->size;
    rule_node_name(scratch, key, value);
    struct text name = text_skip(buffer_text(scratch), start);
    scratch->size = start;
    const struct rule_node *node = value.size ? map_find(&parent->children, name) : NULL;
    for (size_t i = 0; !node && i < parent->wildcard_count && *work <= MAX_REQUEST_WORK; i++) {
        const struct rule_node *wildcard = parent->wildcards[i];
        *work += 1 + name.size / BYTES_PER_WORK;
        if (wildcard_matches(wildcard->key, key) &&
            (!wildcard->value.size || wildcard_matches(wildcard->value, value)))
            node = wildcard;
    }
    return node ? node
                : map_find(&parent->children, (struct text){name.data, name.size - value.size});
}

void descriptor_look_up(struct arena *arena, const struct domain *domain,
                        const Descriptor *descriptor, struct lookup *lookup, size_t *work)
{
    struct buffer subject = {.arena = arena}, name = subject;
    const struct rule_node *node = &domain->root;
    size_t open_count = 0, owner_bytes = 0;
    *lookup = (struct lookup){0};
    descriptor_name_begin(&name, domain->name);
    for (size_t i = 0; i < descriptor->n_entries; i++) {
        const Pair *entry = descriptor->entries[i];
        node = node ? find_child(node, entry, &subject, work) : NULL;
        if (node && node->shares_threshold && descriptor->limit)
            node = NULL; /* a limit of its own counts the values as they are */
        if (!node && !descriptor->limit)
            return;
        bool is_shared = node && node->shares_threshold;
        struct text key = is_shared ? node->key : from_wire(entry->key),
                    value = is_shared ? node->value : from_wire(entry->value);
        buffer_add_sized(&subject, key);
        buffer_add_sized(&subject, value);
        descriptor_name_add(&name, key, value,
                            node && text_equal(key, node->key) ? node->hides_values && !is_shared
                                                               : key_names_secret(key));
        if ((!node || rule_node_is_open(node)) && !open_count++) {
            owner_bytes = name.size;
            lookup->has_ip = address_parse(value, &lookup->ip);
        }
    }
    lookup->rule = descriptor->limit ? domain->own_limit : node->rule;
    lookup->overridden = descriptor->limit && node ? node->rule : NULL;
    lookup->subject = buffer_text(&subject);
    lookup->name = buffer_text(&name);
    if (lookup->rule)
        lookup->owner =
            open_count > 1 ? (struct text){name.data, owner_bytes} : lookup->rule->limit.name;
}
