/* Reads typed values from the YAML tree into a policy. Each function reports what is wrong and
 * carries on, so that one run finds every error. A NULL node is a key that was left out. */
#pragma once

#include "policy/policy.h"
#include "policy/yaml_tree.h"

struct reader {
    struct policy *policy;
    struct arena *arena;   /* the policy's */
    struct arena *scratch; /* gone after loading */
    struct problems problems;
    struct map zones;
    struct map folded_limit_names;
    struct map key_places;
};

#define COMPLAIN(reader, node, ...) problems_add(&(reader)->problems, node_place(node), __VA_ARGS__)
#define QUOTE(reader, node) quoted((reader)->scratch, (node)->text)

/* A key that a map may have, and where to put its node. */
struct field {
    const char *key;
    const struct node **node;
};

/* `fields` ends in a zeroed one. */
void read_fields(struct reader *reader, const struct node *node, const char *what,
                 const struct field *fields);

/* The entries of a map, whose keys are the user's own. */
size_t read_map(struct reader *reader, const struct node *node, const char *what,
                const struct entry **entries);
/* The entries of a list, which may not be empty. One value counts as a list of one. */
size_t read_list(struct reader *reader, const struct node *node, const struct entry **entries);

/* These return false, and leave the result alone, if the node is missing or wrong. */
bool read_text(struct reader *reader, const struct node *node, const char *what, struct text *text);
bool read_name(struct reader *reader, const struct node *node,
               struct text *name); /* into the policy */
bool read_bool(struct reader *reader, const struct node *node, bool *value);
bool read_amount(struct reader *reader, const struct node *node, uint64_t least, uint64_t most,
                 uint64_t *amount);
bool read_rate(struct reader *reader, const struct node *node, struct rate *rate);
/* A number of slots, or unlimited. */
bool read_concurrent(struct reader *reader, const struct node *node, struct rate *rate);
bool read_length(struct reader *reader, const struct node *node, uint64_t *length_ms);
bool read_time(struct reader *reader, const struct node *node, uint64_t *time_ms);
bool read_header_name(struct reader *reader, const struct node *node, struct text *name);

/* The index of the node's text in `choices`, which ends in NULL; else -1. A choice that ends in a
 * dot takes a name after it, which goes to `*name`. */
int read_choice(struct reader *reader, const struct node *node, const char *what,
                const char *const *choices, struct text *name);
/* The item of `declared` that the node names, or NULL. */
void *read_reference(struct reader *reader, const struct node *node, const char *what,
                     const struct map *declared);

/* Normalised, in the policy. NULL if it is wrong. */
struct text *read_host(struct reader *reader, const struct node *node);
void read_range(struct reader *reader, const struct node *node, struct address_range *range);
void read_ranges(struct reader *reader, const struct node *node, struct address_ranges *ranges);
/* Adds the route to the policy. NULL if it is wrong. */
struct route *read_route(struct reader *reader, const struct node *node, enum route_role role,
                         const struct limit *limit);
void read_routes(struct reader *reader, const struct node *node, enum route_role role,
                 const struct limit *limit);

/* A limit's keys for billing and bans. It has all its others by now. */
struct metering_nodes {
    const struct node *anchor, *overage, *record, *notify, *ban;
};

void read_metering(struct reader *reader, const struct metering_nodes *nodes, struct limit *limit);
/* Of a limit or a plan, once all limits are read; or of an account, after the plans. */
void read_overage(struct reader *reader, const struct node *node, const struct limit *limit,
                  bool is_accounts, struct text *overage);

/* The sections of the file, each of which may refer to those before it. */
void read_hosts(struct reader *reader, const struct node *node);
void read_limits(struct reader *reader, const struct node *node);
void read_plans(struct reader *reader, const struct node *node);
/* What the limits' and plans' overages name. */
void read_limit_overages(struct reader *reader, const struct node *node);
void read_accounts(struct reader *reader, const struct node *node, enum account_kind kind);
void read_response(struct reader *reader, const struct node *node);
void read_extra_headers(struct reader *reader, const struct node *node, struct limit *limit);
void read_forward_auth(struct reader *reader, const struct node *node);
void read_cors(struct reader *reader, const struct node *node);
