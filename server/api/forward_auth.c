/* /v1/auth, for Caddy and Traefik, and /v1/auth/nginx. */
#include "api/exchange.h"

static void add_decision_headers(struct exchange *exchange, struct decision *decision)
{
    const Decision *reply = &decision->reply;
    forwarded_observe(exchange->rpc.engine, decision);
    for (size_t i = 0; i < reply->n_headers; i++)
        exchange_add_header(exchange, from_wire(reply->headers[i]->name),
                            from_wire(reply->headers[i]->value));
    if (reply->outcome != OUTCOME(ALLOWED))
        return;
    struct header identity[IDENTITY_HEADERS];
    identity_headers(decision->arena, reply, identity);
    for (size_t i = 0; i < IDENTITY_HEADERS; i++)
        exchange_add_header(exchange, identity[i].name, identity[i].value);
}

static void answer(struct decision *decision)
{
    struct exchange *exchange = decision->context;
    add_decision_headers(exchange, decision);
    exchange_respond(exchange, decision->reply.status, NULL, from_wire(decision->reply.body));
}

/* nginx turns a 429 into a 500, relays no body, and drops a connection that brought one. */
static void answer_nginx(struct decision *decision)
{
    struct exchange *exchange = decision->context;
    const Decision *reply = &decision->reply;
    add_decision_headers(exchange, decision);
    struct buffer status = {.arena = decision->arena};
    buffer_add_number(&status, reply->status);
    exchange_add_header(exchange, TEXT("Ration-Status"), buffer_text(&status));

    struct buffer line = {.arena = decision->arena};
    buffer_add(&line, text_trim(from_wire(reply->body)));
    for (size_t i = 0; i < line.size; i++)
        if ((unsigned char)line.data[i] < ' ')
            line.data[i] = ' ';
    exchange_add_header(exchange, TEXT("Ration-Body"), buffer_text(&line));
    exchange_respond(exchange, reply->outcome == OUTCOME(ALLOWED) ? 204 : 403, NULL, TEXT(""));
}

static bool is_repeated(const struct headers *headers, struct text name)
{
    size_t count = 0;
    for (size_t i = 0; i < headers->count; i++)
        count += text_equal_folded(headers->items[i].name, name);
    return count > 1;
}

static void decide(struct exchange *exchange, void (*done)(struct decision *decision))
{
    struct rpc *rpc = &exchange->rpc;
    const struct headers *headers = &exchange->headers;
    const struct text method = TEXT("X-Forwarded-Method");
    const struct text uri = TEXT("X-Forwarded-Uri");
    struct forwarded request = {
        .headers = *headers,
        .method = headers_find(headers, method),
        .path = headers_find(headers, uri),
        .source = exchange->peer,
        .is_source_gateway = true,
    };
    Call *call = message_new(&rpc->arena, &ration__v1__call__descriptor);
    const struct policy *policy = directory_policy(&rpc->engine->service->directory);
    const char *problem = forwarded_read(&rpc->arena, &policy->forward_auth, &request, call);
    if (is_repeated(headers, method) || is_repeated(headers, uri))
        problem = "X-Forwarded-Method or X-Forwarded-Uri is given twice";
    decision_start(rpc_new_decision(rpc, call, ACTION_CONSUME, done, exchange), problem);
}

void forward_auth_handle(struct exchange *exchange)
{
    decide(exchange, answer);
}

void forward_auth_handle_nginx(struct exchange *exchange)
{
    decide(exchange, answer_nginx);
}
