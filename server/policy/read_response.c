/* What a policy says of responses: `response`, and a limit's `headers`. */
#include "policy/reader.h"

#include "base/bounds.h"
#include "base/memory.h"

#include <jansson.h>

const char *const refusal_codes[] = {
    "rate_limit_exceeded",
    "subscription_required",
    "unauthenticated",
    "cost_too_large",
    "forbidden",
    "out_of_credit",
    NULL,
};

static bool read_template(struct reader *reader, const struct node *node, escape_fn *escape,
                          struct template *template)
{
    struct text text;
    if (!read_text(reader, node, "text, in quotes if it starts with { or [", &text))
        return false;
    const char *problem = template_parse(reader->arena, text, escape, template);
    if (problem)
        COMPLAIN(reader, node, "bad template: %s", problem);
    return !problem;
}

static bool is_header_value(struct reader *reader, const struct node *node)
{
    bool is_fine = node && text_trim(node->text).size && text_is_printable_ascii(node->text);
    if (!is_fine)
        COMPLAIN(reader, node, "a header's value must be one line of printable ASCII");
    return is_fine;
}

static escape_fn *escape_for(struct text content_type)
{
    if (strcasestr(content_type.data, "html") || strcasestr(content_type.data, "xml"))
        return escape_markup;
    if (strcasestr(content_type.data, "json") || strcasestr(content_type.data, "javascript"))
        return escape_json;
    return escape_nothing;
}

/* Also finds a ${request_id} outside quotes, where a caller's text would become structure. */
static void check_json(struct reader *reader, const struct node *node,
                       const struct template *template)
{
    struct text sample = template_render(template, reader->scratch,
                                         &(struct template_values){.name = TEXT("x"),
                                                                   .request_id = TEXT("x"),
                                                                   .limit = 1,
                                                                   .used = 1,
                                                                   .remaining = 1,
                                                                   .reset = 1,
                                                                   .retry_after = 1});
    json_error_t error;
    json_t *json =
        json_loadb(sample.data, sample.size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &error);
    if (!json && sample.size)
        COMPLAIN(reader, node,
                 "this body is not valid JSON (%s); ${name} and ${request_id} go inside quotes",
                 error.text);
    json_decref(json);
}

static void read_body(struct reader *reader, const struct node *node, struct custom_body *body)
{
    const struct node *content_type, *text;
    read_fields(reader, node, "a refusal's response",
                (const struct field[]){{"content_type", &content_type}, {"body", &text}, {0}});
    if (node && (!content_type || !text))
        COMPLAIN(reader, node, "a refusal's response needs both `content_type` and `body`");
    if (read_name(reader, content_type, &body->content_type) &&
        is_header_value(reader, content_type) &&
        read_template(reader, text, escape_for(body->content_type), &body->template) &&
        strcasestr(body->content_type.data, "json"))
        check_json(reader, text, &body->template);
}

static void read_header_styles(struct reader *reader, const struct node *node, unsigned *headers)
{
    static const char *const styles[] = {"ratelimit", "x-ratelimit", "x-request-id", NULL};
    *headers = node ? 0 : ~0U;
    const struct entry *entries;
    size_t count =
        node && node->kind == NODE_LIST && !node->count ? 0 : read_list(reader, node, &entries);
    for (size_t i = 0; i < count; i++) {
        int style = read_choice(reader, entries[i].value, "header style", styles, NULL);
        if (style >= 0)
            *headers |= 1U << style;
    }
}

void read_response(struct reader *reader, const struct node *node)
{
    static const char *const resets[] = {"seconds", "timestamp", NULL};
    const struct node *headers, *draft, *reset, *bodies[REFUSAL_COUNT];
    struct field fields[REFUSAL_COUNT + 4] = {
        {"headers", &headers}, {"ratelimit_draft", &draft}, {"reset", &reset}};
    for (size_t i = 0; i < REFUSAL_COUNT; i++)
        fields[3 + i] = (struct field){refusal_codes[i], &bodies[i]};
    read_fields(reader, node, "`response`", fields);

    struct response_style *style = &reader->policy->response;
    read_header_styles(reader, headers, &style->headers);
    uint64_t number;
    style->is_draft_12 = read_amount(reader, draft, 10, 12, &number) && number == 12;
    style->resets_at_timestamp = read_choice(reader, reset, "kind of reset", resets, NULL) == 1;
    for (size_t i = 0; i < REFUSAL_COUNT; i++)
        read_body(reader, bodies[i], &style->bodies[i]);
}

static bool is_reserved_header(struct text name)
{
    static const char *const reserved[] = {"content-length", "content-type", "transfer-encoding",
                                           "connection", "retry-after"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (text_equal_folded(name, text_of(reserved[i])))
            return true;
    return text_take_prefix_folded(&name, "ration-");
}

void read_extra_headers(struct reader *reader, const struct node *node, struct limit *limit)
{
    const struct entry *entries;
    limit->header_count = read_map(reader, node, "a limit's `headers`", &entries);
    if (limit->header_count > MAX_ATTRIBUTES) {
        COMPLAIN(reader, node, "a limit has at most %d headers", MAX_ATTRIBUTES);
        limit->header_count = 0;
    }
    limit->headers = ARENA_NEW(reader->arena, struct extra_header, limit->header_count);
    for (size_t i = 0; i < limit->header_count; i++) {
        struct extra_header *header = &limit->headers[i];
        if (read_header_name(reader, entries[i].key, &header->name) &&
            is_reserved_header(header->name))
            COMPLAIN(reader, entries[i].key, "the header %s is not a limit's to set",
                     QUOTE(reader, entries[i].key));
        for (size_t j = 0; j < i && header->name.size && !problems_are_full(&reader->problems); j++)
            if (text_equal_folded(limit->headers[j].name, header->name))
                COMPLAIN(reader, entries[i].key, "the header %s is set twice",
                         QUOTE(reader, entries[i].key));
        /* Every variable is printable ASCII already. */
        if (read_template(reader, entries[i].value, escape_nothing, &header->value) &&
            is_header_value(reader, entries[i].value))
            limit->header_bytes += header->name.size + entries[i].value->text.size;
    }
    reader->policy->header_bytes += limit->header_bytes;
}
