#include "rpc/connect.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "wire/json.h"

#include <uv.h>

#define JSON_TYPE "application/json"
#define PROTO_TYPE "application/proto"
#define TIMEOUT_DIGITS 10

void connect_finish(struct rpc *rpc)
{
    struct exchange *exchange = CONTAINER_OF(rpc, struct exchange, rpc);
    struct buffer body = {.arena = &rpc->arena};
    buffer_grow(&body, 768);
    bool is_json = exchange->is_json || rpc->code != RPC_OK;
    if (rpc->code != RPC_OK)
        rpc_write_error(&body, rpc->code, rpc->message);
    else if (is_json)
        json_encode(&body, rpc->reply);
    else
        message_encode_within(&body, rpc->reply, rpc->most_reply_bytes);
    if (is_json)
        buffer_add_char(&body, '\n');
    exchange_respond(exchange, rpc_code_status(rpc->code), is_json ? JSON_TYPE : PROTO_TYPE,
                     buffer_text(&body));
}

static void decode_and_handle(struct exchange *exchange)
{
    struct rpc *rpc = &exchange->rpc;
    struct text body = buffer_text(&exchange->body);
    if (rpc->patience.deadline_ns && rpc->patience.deadline_ns <= uv_hrtime()) {
        rpc_fail_late(rpc);
        return;
    }
    if (exchange->is_gzipped && body.size && !rpc_gunzip(rpc, &body, RPC_INVALID_ARGUMENT))
        return;
    const char *problem;
    rpc->request = (exchange->is_json ? json_decode : message_decode)(
        &rpc->arena, rpc->method->request, body, &problem);
    if (rpc->request)
        rpc->method->handle(rpc);
    else
        rpc_fail_unreadable(rpc, RPC_INVALID_ARGUMENT, problem);
}

static bool read_timeout(struct exchange *exchange)
{
    struct text value = headers_find(&exchange->headers, TEXT("Connect-Timeout-Ms"));
    uint64_t timeout_ms;
    if (value.size > TIMEOUT_DIGITS || !text_to_number(value, &timeout_ms))
        return !value.size;
    exchange->rpc.patience.deadline_ns = uv_hrtime() + timeout_ms * NS_PER_MS;
    return true;
}

void connect_begin(struct exchange *exchange)
{
    struct rpc *rpc = &exchange->rpc;
    struct text type = headers_find(&exchange->headers, TEXT("Content-Type"));
    type = text_trim(text_take_until(&type, ';'));
    struct text encoding = headers_find(&exchange->headers, TEXT("Content-Encoding"));
    struct text version = headers_find(&exchange->headers, TEXT("Connect-Protocol-Version"));
    exchange->is_json = text_equal_folded(type, TEXT(JSON_TYPE));
    exchange->is_gzipped = text_equal_folded(encoding, TEXT("gzip"));

    if (!text_is(exchange->method, "POST")) {
        exchange_add_header(exchange, TEXT("Allow"), TEXT("POST"));
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "call this method with POST");
        exchange->status = 405;
    } else if (!exchange->is_json && !text_equal_folded(type, TEXT(PROTO_TYPE))) {
        exchange_add_header(exchange, TEXT("Accept-Post"), TEXT(JSON_TYPE ", " PROTO_TYPE));
        rpc_fail(rpc, RPC_INVALID_ARGUMENT,
                 "send Content-Type: " JSON_TYPE " or " PROTO_TYPE "; gRPC has a port of its own");
        exchange->status = 415;
    } else if (exchange->is_json && rpc->method->has_no_json) {
        exchange_add_header(exchange, TEXT("Accept-Post"), TEXT(PROTO_TYPE));
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "this method takes " PROTO_TYPE " or gRPC");
        exchange->status = 415;
    } else if (encoding.size && !exchange->is_gzipped &&
               !text_equal_folded(encoding, TEXT("identity"))) {
        exchange_add_header(exchange, TEXT("Accept-Encoding"), TEXT("gzip, identity"));
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "the supported encodings are gzip and identity");
    } else if (version.size && !text_is(version, "1")) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "Connect-Protocol-Version must be 1");
    } else if (!read_timeout(exchange)) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT,
                 "Connect-Timeout-Ms must be a number of at most %d digits", TIMEOUT_DIGITS);
    } else {
        exchange->handle = decode_and_handle;
    }
}
