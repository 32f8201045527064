#include "rpc/exchange.h"

void exchange_run(struct exchange *exchange)
{
    rpc_pin(&exchange->rpc);
    exchange->handle(exchange);
}

void exchange_add_header(struct exchange *exchange, struct text name, struct text value)
{
    struct arena *arena = &exchange->rpc.arena;
    if (value.size)
        headers_add(arena, &exchange->reply_headers, arena_copy(arena, name),
                    arena_copy(arena, value));
}

void exchange_respond(struct exchange *exchange, unsigned status, const char *content_type,
                      struct text body)
{
    exchange_add_header(exchange, TEXT("Content-Type"), text_of(content_type));
    exchange->reply_body = body;
    exchange->status = status;
    rpc_unpin(&exchange->rpc);
    if (exchange->on_response)
        exchange->on_response(exchange);
}
