/* Whose a counter is, in words: its limit's stored name, and its `per` values by name. Keys are
 * hashes, so whatever has to be listed or told of carries one. */
#pragma once

#include "decide/decision.h"

#define MISSING_ADDRESS "(no address)"

struct subject {
    struct text limit;
    struct attribute *values;
    size_t count;
};

struct text subject_of_match(const struct decision *decision, const struct match *match);
struct text subject_of_account(struct arena *arena, const struct limit *limit,
                               enum account_kind kind, struct text name);

/* Its values are UTF-8, with %XX for any that was not. It may borrow from the bytes. */
struct subject subject_read(struct arena *arena, struct text bytes);
/* Empty if it has none of that name. */
struct text subject_value(const struct subject *subject, const char *name);

/* An address as limits count it: for IPv6, its prefix. */
void write_counted(struct buffer *out, const struct address *address, unsigned ipv6_prefix);
void write_counted_address(struct buffer *out, const struct decision *decision);

/* For people, such as "holder alice, path.id 7". */
struct text subject_describe(const struct decision *decision, const struct match *match);
