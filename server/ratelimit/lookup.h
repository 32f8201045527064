/* From a descriptor to its rule and its counter. */
#pragma once

#include "ratelimit/config.h"

struct lookup {
    const struct rule *rule;       /* NULL if none applies; the rest is then unset */
    const struct rule *overridden; /* by its own limit; may be NULL */
    struct text subject;           /* what tells its counter from the domain's others */
    struct text name;              /* see ratelimit/naming.h */
    /* Who answers for its counter's memory: the network of the first value that the files do not
     * list, if that is an address; else that value, if more such follow; else the rule. */
    struct text owner;
    bool has_ip;
    struct address ip;
};

/* Adds to `*work`, and gives up once that is past MAX_REQUEST_WORK. */
void descriptor_look_up(struct arena *arena, const struct domain *domain,
                        const Descriptor *descriptor, struct lookup *lookup, size_t *work);
