#include "policy/host.h"

#include <ctype.h>

struct text host_normalise(struct text host, char bytes[MAX_HOST_NAME_BYTES])
{
    struct text rest = host = text_trim(host);
    if (text_take_prefix(&rest, "[")) {
        text_take_while(&rest, DIGITS "abcdefABCDEF:.");
        text_take_prefix(&rest, "]");
    } else {
        text_take_while(&rest, LETTERS DIGITS "-._");
    }
    /* Gateways route by what precedes the colon, whatever follows it. */
    if (rest.size && rest.data[0] != ':')
        return TEXT("");
    host.size -= rest.size;
    while (host.size && host.data[host.size - 1] == '.')
        host.size--;
    if (host.size > MAX_HOST_NAME_BYTES)
        return TEXT("");
    for (size_t i = 0; i < host.size; i++)
        bytes[i] = (char)tolower((unsigned char)host.data[i]);
    return (struct text){bytes, host.size};
}

struct text hosts_find(const struct map *hosts, struct text host)
{
    char bytes[MAX_HOST_NAME_BYTES];
    const struct text *listed = map_find(hosts, host_normalise(host, bytes));
    return listed ? *listed : TEXT("");
}
