#include "base/address.h"

#include <arpa/inet.h>

#define IPV4_OFFSET 12
static const struct address ipv4_mapped = {{[10] = 0xFF, [11] = 0xFF}};

static bool parse_bare(struct text text, struct address *address)
{
    bool is_ipv6 = text_has(text, ':');
    if (is_ipv6)
        text = text_take_until(&text, '%');
    char string[INET6_ADDRSTRLEN];
    if (text.size >= sizeof string || text_has(text, '\0'))
        return false;
    *(char *)text_put(string, text) = '\0';
    *address = ipv4_mapped;
    return is_ipv6 ? inet_pton(AF_INET6, string, address->bytes) == 1
                   : inet_pton(AF_INET, string, address->bytes + IPV4_OFFSET) == 1;
}

static bool is_port(struct text text)
{
    uint64_t port;
    return text_to_number(text, &port) && port <= UINT16_MAX;
}

bool address_parse(struct text text, struct address *address)
{
    text = text_trim(text);
    if (parse_bare(text, address))
        return true;
    struct text rest = text;
    if (text_take_prefix(&rest, "[")) {
        return text_has(rest, ']') && parse_bare(text_take_until(&rest, ']'), address) &&
               (rest.size == 0 || (text_take_prefix(&rest, ":") && is_port(rest)));
    }
    struct text host = text_take_until(&rest, ':');
    return is_port(rest) && parse_bare(host, address);
}

static struct address masked(const struct address *address, unsigned bits)
{
    struct address result = {{0}};
    memcpy(result.bytes, address->bytes, bits / 8);
    if (bits % 8)
        result.bytes[bits / 8] = (uint8_t)(address->bytes[bits / 8] & 0xFF00 >> bits % 8);
    return result;
}

bool address_range_parse(struct text text, struct address_range *range)
{
    bool has_prefix = text_has(text, '/');
    struct text host = text_take_until(&text, '/');
    uint64_t width = text_has(host, ':') ? 128 : 32;
    uint64_t bits = width;
    if (!parse_bare(host, &range->first) || (has_prefix && !text_to_number(text, &bits)) ||
        bits > width)
        return false;
    range->prefix_bits = (unsigned)(128 - width + bits);
    range->first = masked(&range->first, range->prefix_bits);
    return true;
}

bool address_is_ipv4(const struct address *address)
{
    return memcmp(address->bytes, ipv4_mapped.bytes, IPV4_OFFSET) == 0;
}

bool address_is_loopback(const struct address *address)
{
    return address_is_ipv4(address) ? address->bytes[IPV4_OFFSET] == 127
                                    : memcmp(address->bytes, &in6addr_loopback, 16) == 0;
}

bool address_is_in(const struct address *address, const struct address_ranges *ranges)
{
    for (size_t i = 0; i < ranges->count; i++) {
        const struct address_range *range = &ranges->items[i];
        struct address first = masked(address, range->prefix_bits);
        /* ::/0 means every IPv6 address, though the mapped ones lie inside it. */
        if (memcmp(&first, &range->first, sizeof first) == 0 &&
            address_is_ipv4(address) == address_is_ipv4(&range->first))
            return true;
    }
    return false;
}

struct address address_counted(const struct address *address, unsigned ipv6_prefix)
{
    return address_is_ipv4(address) ? *address : masked(address, ipv6_prefix);
}

void address_format(struct buffer *out, const struct address *address)
{
    if (address_is_ipv4(address)) {
        /* inet_ntop goes through sprintf, which is too slow for every call. */
        for (size_t i = IPV4_OFFSET; i < sizeof address->bytes; i++) {
            if (i > IPV4_OFFSET)
                buffer_add_char(out, '.');
            buffer_add_number(out, address->bytes[i]);
        }
        return;
    }
    char string[INET6_ADDRSTRLEN];
    buffer_add_string(out, inet_ntop(AF_INET6, address->bytes, string, sizeof string));
}
