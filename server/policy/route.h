/* All of a policy's routes in one tree, so that matching costs the same for ten as for thousands.
 */
#pragma once

#include "policy/path.h"

enum route_role {
    ROUTE_COVERED, /* a limit's `routes` */
    ROUTE_COST,
    /* These loosen, so they match strictly. */
    ROUTE_EXCEPTED,
    ROUTE_PUBLIC,
    ROUTE_UNGATED, /* `subscription.except` */
};

struct route {
    struct text text; /* in a normal form, which names its counters */
    struct text method;
    struct route_segment {
        struct text literal; /* empty for a wildcard */
        struct text name;
    } * segments;
    size_t segment_count;
    bool has_rest;

    enum route_role role;
    const struct limit *limit; /* NULL if it is the policy's own */
    uint64_t cost;
    size_t order;
    struct route *next;
};

/* Zeroed, it is empty. */
struct routes {
    struct route_node *root;
    size_t count;
};

struct route_hit {
    const struct route *route;
    const struct segments *reading;
};

/* In the order that the routes were added. */
struct route_hits {
    struct path path;
    struct route_hit *items;
    size_t count;
};

/* Returns what is wrong, or NULL. */
const char *route_parse(struct arena *arena, struct text text, struct route *route);
/* Without names, it is the normal form. */
struct text route_format(struct arena *arena, const struct route *route, bool has_names);
void routes_add(struct routes *routes, struct arena *arena, struct route *route);

void routes_match(const struct routes *routes, struct arena *arena, struct text method,
                  struct text target, struct route_hits *hits);

/* The index of the segment called `name`, or -1. */
int route_find_name(const struct route *route, struct text name);
