/* What rules and descriptors are called in metrics and activity. Descriptors often carry API keys,
 * so a value that may be a secret is shown by the start of its SHA-256. */
#pragma once

#include "ratelimit/config.h"

/* Such as api_key, Authorization or x-session, but not generic_key. */
bool key_names_secret(struct text key);

/* Whether it takes values that the files do not list, and gives each a counter. */
static inline bool rule_node_is_open(const struct rule_node *node)
{
    return !node->shares_threshold &&
           (!node->value.size || text_has(node->value, '*') || text_has(node->key, '*'));
}

struct text rule_path_extend(struct arena *arena, struct text parent, const struct rule_node *node);
/* The path, or if that is too long, its start and a part of the identity. */
struct text rule_name_make(struct arena *arena, struct text path, uint64_t identity);

/* Adds "KEY=VALUE" to a name, and keeps that to printable text of at most MAX_NAME_BYTES. */
void descriptor_name_add(struct buffer *name, struct text key, struct text value, bool is_secret);
void descriptor_name_begin(struct buffer *name, struct text domain);
