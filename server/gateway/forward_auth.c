#include "gateway/forward_auth.h"

#include "gateway/logged_caller.h"
#include "gateway/relayed.h"

struct asking {
    struct exchange *exchange;
    struct forwarded request;
};

/* Returns the body. */
static struct text add_decision_headers(const struct decision *decision)
{
    const struct asking *asking = decision->context;
    struct exchange *exchange = asking->exchange;
    struct relayed relayed = relayed_make(exchange->rpc.engine, decision, &asking->request);
    for (size_t i = 0; i < relayed.for_client.count; i++)
        exchange_add_header(exchange, relayed.for_client.items[i].name,
                            relayed.for_client.items[i].value);
    if (decision->reply.outcome == OUTCOME(ALLOWED)) {
        struct header identity[IDENTITY_HEADERS];
        identity_headers(decision->arena, &decision->reply, identity);
        for (size_t i = 0; i < IDENTITY_HEADERS; i++)
            exchange_add_header(exchange, identity[i].name, identity[i].value);
    }
    return relayed.body;
}

static struct exchange *add_logged_caller(const struct decision *decision)
{
    struct exchange *exchange = ((struct asking *)decision->context)->exchange;
    exchange_add_header(exchange, TEXT("X-Ration-Caller"), logged_caller_format(decision));
    return exchange;
}

static void answer(struct decision *decision)
{
    exchange_respond(((struct asking *)decision->context)->exchange, decision->reply.status, NULL,
                     add_decision_headers(decision));
}

/* A path of its own, since a gateway that does not expect the header would relay it. */
static void answer_logged(struct decision *decision)
{
    struct exchange *exchange = add_logged_caller(decision);
    /* Traefik's snippet has removed the client's, and the back end expects one. */
    struct text host = headers_find(&exchange->headers, TEXT("X-Forwarded-Host"));
    if (decision->reply.outcome == OUTCOME(ALLOWED) && text_is_printable_ascii(host))
        exchange_add_header(exchange, TEXT("X-Forwarded-Host"), host);
    answer(decision);
}

/* nginx turns a 429 into a 500, relays no body, and drops a connection that brought one. */
static void answer_nginx(struct decision *decision)
{
    const Decision *reply = &decision->reply;
    struct exchange *exchange = add_logged_caller(decision);
    struct buffer line = {.arena = decision->arena};
    buffer_add(&line, text_trim(add_decision_headers(decision)));
    for (size_t i = 0; i < line.size; i++)
        if ((unsigned char)line.data[i] < ' ')
            line.data[i] = ' ';
    exchange_add_header(exchange, TEXT("Ration-Body"), buffer_text(&line));
    struct buffer status = {.arena = decision->arena};
    buffer_add_number(&status, reply->status);
    exchange_add_header(exchange, TEXT("Ration-Status"), buffer_text(&status));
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
    const struct policy *policy = directory_policy(rpc->engine->service->directory);
    const struct text method = TEXT("X-Forwarded-Method");
    const struct text host = TEXT("X-Forwarded-Host");
    const struct text uri = TEXT("X-Forwarded-Uri");
    struct asking *asking = arena_alloc(&rpc->arena, sizeof *asking);
    *asking =
        (struct asking){exchange,
                        {
                            .headers = *headers,
                            .method = headers_find(headers, method),
                            .host = policy->hosts.count ? headers_find(headers, host) : TEXT(""),
                            .path = headers_find(headers, uri),
                            .source = exchange->peer,
                            .is_source_gateway = true,
                        }};
    Call *call = message_new(&rpc->arena, &ration__v1__call__descriptor);
    const char *problem = forwarded_read(&rpc->arena, policy, &asking->request, call);
    if (is_repeated(headers, method) || is_repeated(headers, uri) ||
        (policy->hosts.count && is_repeated(headers, host)))
        problem = "X-Forwarded-Method, -Host or -Uri is given twice";
    struct decision *decision = rpc_new_decision(rpc, call, ACTION_CONSUME, done, asking);
    decision->is_preflight = asking->request.is_preflight;
    decision_start(decision, problem);
}

void forward_auth_handle(struct exchange *exchange)
{
    decide(exchange, answer);
}

void forward_auth_handle_logged(struct exchange *exchange)
{
    decide(exchange, answer_logged);
}

void forward_auth_handle_nginx(struct exchange *exchange)
{
    decide(exchange, answer_nginx);
}
