/* What a policy says of the requests that gateways forward: `hosts`, `forward_auth` and `cors`. */
#include "policy/reader.h"

#include "base/memory.h"
#include "policy/host.h"

void read_hosts(struct reader *reader, const struct node *node)
{
    const struct entry *entries;
    size_t count = read_list(reader, node, &entries);
    for (size_t i = 0; i < count; i++) {
        struct text *host = read_host(reader, entries[i].value);
        if (host)
            map_put(&reader->policy->hosts, host);
    }
}

/* Here an empty list can only mean "none". */
static size_t read_any_list(struct reader *reader, const struct node *node,
                            const struct entry **entries)
{
    return node && node->kind == NODE_LIST && !node->count ? 0 : read_list(reader, node, entries);
}

static size_t read_names(struct reader *reader, const struct node *node,
                         bool (*read)(struct reader *, const struct node *, struct text *),
                         const struct text **result)
{
    const struct entry *entries;
    size_t count = read_any_list(reader, node, &entries);
    struct text *names = ARENA_NEW(reader->arena, struct text, count);
    for (size_t i = 0; i < count; i++)
        read(reader, entries[i].value, &names[i]);
    *result = names;
    return count;
}

static void read_proxies(struct reader *reader, const struct node *node, struct forward_auth *auth)
{
    const struct entry *entries;
    struct address_ranges *ranges = &auth->trusted_proxies;
    size_t count = read_any_list(reader, node, &entries);
    ranges->items = ARENA_NEW(reader->arena, struct address_range, count);
    for (size_t i = 0; i < count; i++) {
        if (text_is(entries[i].value->text, "unix"))
            auth->trusts_unix_sockets = true;
        else
            read_range(reader, entries[i].value, &ranges->items[ranges->count++]);
    }
}

static void read_mapped_fields(struct reader *reader, const struct node *node,
                               struct forward_auth *auth)
{
    static const char *const call_fields[] = {
        "holder",     "key_id", "org",         "plan",  "subscription", "ip",
        "request_id", "host",   "attributes.", "cost.", NULL,
    };
    const struct entry *entries;
    auth->field_count = read_map(reader, node, "`fields`", &entries);
    auth->fields = ARENA_NEW(reader->arena, struct mapped_field, auth->field_count);
    for (size_t i = 0; i < auth->field_count; i++) {
        struct mapped_field *mapped = &auth->fields[i];
        int field =
            read_choice(reader, entries[i].key, "field of a call", call_fields, &mapped->name);
        mapped->field = (enum call_field)MAX(field, 0);
        read_header_name(reader, entries[i].value, &mapped->header);
    }
}

void read_forward_auth(struct reader *reader, const struct node *node)
{
    static const struct text usual_headers[] = {TEXT_INIT("Authorization"), TEXT_INIT("X-API-Key")};
    static const char *const basic_parts[] = {"user", "password", NULL};
    const struct node *key_headers, *key_parameters, *basic_auth, *proxies, *fields;
    read_fields(reader, node, "`forward_auth`",
                (const struct field[]){{"key_headers", &key_headers},
                                       {"key_parameters", &key_parameters},
                                       {"basic_auth", &basic_auth},
                                       {"trusted_proxies", &proxies},
                                       {"fields", &fields},
                                       {0}});
    struct forward_auth *auth = &reader->policy->forward_auth;
    auth->key_headers = usual_headers;
    auth->key_header_count = COUNT_OF(usual_headers);
    if (key_headers)
        auth->key_header_count =
            read_names(reader, key_headers, read_header_name, &auth->key_headers);
    auth->key_parameter_count =
        read_names(reader, key_parameters, read_name, &auth->key_parameters);
    int part = read_choice(reader, basic_auth, "part of Basic credentials", basic_parts, NULL);
    auth->basic_auth = part < 0 ? BASIC_UNREAD : part ? BASIC_PASSWORD : BASIC_USER;
    read_proxies(reader, proxies, auth);
    read_mapped_fields(reader, fields, auth);
}

/* As a browser sends it: in lower case, with no path and no usual port. Empty if it is wrong. */
static struct text normalise_origin(struct arena *arena, struct text given)
{
    struct text origin = arena_lower(arena, given);
    if (origin.size && origin.data[origin.size - 1] == '/')
        origin.size--;
    struct text rest = origin;
    struct text scheme = text_take_while(&rest, LETTERS DIGITS "+.-");
    char bytes[MAX_HOST_NAME_BYTES];
    size_t host_size = text_take_prefix(&rest, "://") ? host_normalise(rest, bytes).size : 0;
    struct text port = text_skip(rest, host_size);
    if ((text_is(scheme, "https") && text_is(port, ":443")) ||
        (text_is(scheme, "http") && text_is(port, ":80")))
        origin.size -= port.size;
    uint64_t number;
    bool is_port_fine =
        !port.size || (text_take_prefix(&port, ":") && text_to_number(port, &number));
    return scheme.size && host_size && is_port_fine ? origin : TEXT("");
}

void read_cors(struct reader *reader, const struct node *node)
{
    struct cors *cors = &reader->policy->cors;
    const struct node *origins;
    read_fields(reader, node, "`cors`", (const struct field[]){{"origins", &origins}, {0}});
    if (node && !origins)
        COMPLAIN(reader, node,
                 "`cors` needs `origins`, such as [https://app.example.com] or \"*\"");
    const struct entry *entries;
    size_t count = read_list(reader, origins, &entries);
    for (size_t i = 0; i < count; i++) {
        struct text *origin = ARENA_NEW(reader->arena, struct text, 1);
        if (!read_name(reader, entries[i].value, origin))
            continue;
        if (text_is(*origin, "*"))
            cors->takes_any = true;
        else if ((*origin = normalise_origin(reader->arena, *origin)).size)
            map_put(&cors->origins, origin);
        else
            COMPLAIN(reader, entries[i].value,
                     "bad origin %s: write a scheme and one host, such as https://app.example.com, "
                     "or \"*\" alone",
                     QUOTE(reader, entries[i].value));
    }
}
