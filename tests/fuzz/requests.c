/* What gateways and their clients send. */
#include "targets.h"

#include "api/methods.h"
#include "api/router.h"
#include "base/bounds.h"
#include "gateway/logged_caller.h"
#include "gateway/request_end.h"
#include "manage/stored.h"
#include "net/grpc_session.h"
#include "wire/json.h"

void fuzz_address(struct arena *arena, struct text input)
{
    struct address address, again;
    struct buffer out = {.arena = arena};
    if (address_parse(input, &address)) {
        address_format(&out, &address);
        CHECK(address_parse(buffer_text(&out), &again) &&
              memcmp(&address, &again, sizeof again) == 0);
    }
    struct address_range range;
    if (address_range_parse(input, &range))
        CHECK(address_is_in(&range.first, &(struct address_ranges){&range, 1}));
}

void fuzz_json(struct arena *arena, struct text input)
{
    const ProtobufCMessageDescriptor *kinds[] = {&DESCRIPTOR_OF(call_batch),
                                                 &DESCRIPTOR_OF(decision), &DESCRIPTOR_OF(record)};
    const char *problem;
    const Record *record = NULL;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const void *message = record = json_decode(arena, kinds[i], input, &problem);
        struct buffer first = {.arena = arena}, second = first;
        if (!message)
            continue;
        json_encode(&first, message);
        json_encode(&second, must(json_decode(arena, kinds[i], buffer_text(&first), &problem)));
        CHECK(text_equal(buffer_text(&first), buffer_text(&second)));
    }
    if (record && record->holder)
        free(stored_account_create(arena, record->holder, &problem));
    if (record && record->key)
        free(stored_key_create(arena, record->key, &problem));
}

/* The first byte says how the rest is cut into reads. */
void fuzz_grpc(struct arena *arena, struct text input)
{
    static struct grpc_pool *pool;
    if (!pool)
        pool = grpc_pool_create(&engine, gateway_methods);
    struct grpc_session *session = grpc_session_create(pool, NULL);
    size_t step = input.size ? 1 + 4 * (size_t)(unsigned char)input.data[0] : 1;
    bool is_open = true;
    for (input = text_skip(input, MIN(input.size, 1)); is_open && input.size;
         input = text_skip(input, MIN(step, input.size))) {
        is_open =
            grpc_session_receive(
                session, &(struct grpc_input){{input.data, MIN(step, input.size)}, 1, false}) >= 0;
        do
            engine_flush(&engine);
        while (grpc_pool_resume(pool));
        is_open &= grpc_session_send(session, &(struct buffer){.arena = arena}, 4096);
    }
    grpc_session_announce_stop(session);
    grpc_session_send(session, &(struct buffer){.arena = arena}, SIZE_MAX);
    grpc_session_free(session);
}

/* A path, a line for each header, a blank line and a body. */
void fuzz_http(struct arena *arena, struct text input)
{
    struct exchange exchange = {
        .rpc = {.engine = &engine},
        .peer = TEXT("127.0.0.1"),
        .method = TEXT("POST"),
        .path = text_take_until(&input, '\n'),
        .body = {.arena = arena},
    };
    for (struct text value; (value = text_take_until(&input, '\n')).size;) {
        struct text name = text_take_until(&value, ':');
        headers_add(arena, &exchange.headers, name, value);
    }
    buffer_add(&exchange.body, input);
    router_begin(&exchange);
    if (!exchange.status)
        exchange_run(&exchange);
    engine_flush(&engine);
    /* A gateway may fail open on an error. */
    CHECK(exchange.status >= 200 && (exchange.status < 500 || exchange.rpc.method));
    for (size_t i = 0; i < exchange.reply_headers.count; i++)
        CHECK(text_is_printable_ascii(exchange.reply_headers.items[i].value));
    arena_free(&exchange.rpc.arena);
}

/* As traceparent, as Ration-Cost, and as the user in an access log. */
void fuzz_headers(struct arena *arena, struct text input)
{
    struct trace_parent parent = {0};
    trace_parent_read(input, &parent);
    CHECK(!parent.started_ns || (input.size >= 55 && input.data[2] == '-'));
    const Settlement *settlement = request_end_read(arena, TEXT("r"), input);
    CHECK(settlement->n_cost <= MAX_COST_UNITS && settlement->release == !settlement->n_cost);
    Call *call = message_new(arena, &ration__v1__call__descriptor);
    if (!logged_caller_parse(arena, input, call, &(bool){false}))
        CHECK(!message_bytes(arena, call).size);
}
