/* IP addresses and ranges. IPv4 is held as IPv4-mapped IPv6, so both spellings are one address. */
#pragma once

#include "base/buffer.h"

struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address first;
    unsigned prefix_bits;
};

struct address_ranges {
    struct address_range *items;
    size_t count;
};

/* Drops a port, brackets and a zone. */
bool address_parse(struct text text, struct address *address);
/* An address, or a CIDR range. */
bool address_range_parse(struct text text, struct address_range *range);

bool address_is_ipv4(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_in(const struct address *address, const struct address_ranges *ranges);

/* What an address counts as: itself if IPv4, else its first `ipv6_prefix` bits. */
struct address address_counted(const struct address *address, unsigned ipv6_prefix);
void address_format(struct buffer *out, const struct address *address);
