/* Who was refused and by what, in the words that activity and summaries use. */
#pragma once

#include "decide/decision.h"

/* The limit's name, or for the gate "disabled", "subscription_required" or "unauthenticated". */
struct text refusal_cause(const struct decision *decision);

/* An address as limits count it: for IPv6 a prefix, such as 2001:db8::/64. */
void write_counted(struct buffer *out, const struct address *address, unsigned ipv6_prefix);
/* The same for the caller's, if it has one. */
void write_counted_address(struct buffer *out, const struct decision *decision);
