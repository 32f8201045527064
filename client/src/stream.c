#include "stream.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PREFIX_BYTES 5
#define MAX_REPLY_BYTES (64UL << 20)
/* Few enough that the server works on one message while the answers to another are read. */
#define MAX_JOINED_REQUESTS 64
/* Those that share a message share its deadline. */
#define MAX_DEADLINE_SPREAD_MS 2
#define RPC(name) RATION__V1__STREAM_REQUEST__RPC__##name

static bool can_join(const struct request *first, const struct request *next, size_t count,
                     size_t size)
{
    return next && !first->goes_alone && !next->goes_alone && count < MAX_JOINED_REQUESTS &&
           next->rpc == first->rpc && next->is_settlement == first->is_settlement &&
           next->sequence == first->sequence + count &&
           size + next->size <= MAX_SHARED_MESSAGE_BYTES &&
           next->deadline_ms <= first->deadline_ms + MAX_DEADLINE_SPREAD_MS;
}

/* In protobuf, two encodings in a row are one message with the fields of both. */
bool ration_stream_add_message(struct stream *stream, struct request_list *waiting,
                               uint64_t timeout_ms)
{
    static const Ration__V1__StreamRequest__Rpc rpcs[] = {
        [RATION_CHECK] = RPC(CHECK),           [RATION_CONSUME] = RPC(CONSUME),
        [RATION_CHARGE] = RPC(CHARGE),         [RATION_REFUND] = RPC(REFUND),
        [RATION_CONSUME_BATCH] = RPC(CONSUME),
    };
    struct channel *channel = stream->channel;
    struct request *first = TAILQ_FIRST(waiting);
    size_t count = 1, size = first->size;
    for (const struct request *next = TAILQ_NEXT(first, link); can_join(first, next, count, size);
         next = TAILQ_NEXT(next, link), count++)
        size += next->size;

    Ration__V1__StreamRequest head = RATION__V1__STREAM_REQUEST__INIT;
    head.rpc = rpcs[first->rpc];
    head.sequence = first->sequence;
    head.client_id = (ProtobufCBinaryData){CLIENT_ID_BYTES, (uint8_t *)channel->client_id};
    head.retry_within_ms = channel->retry_within_ms;
    head.timeout_ms = (uint32_t)timeout_ms;
    size += ration__v1__stream_request__get_packed_size(&head);
    uint8_t *out = ration_bytes_extend(&stream->out, PREFIX_BYTES + size);
    if (!out)
        return false;
    *out = 0;
    memcpy(out + 1, &(uint32_t){htobe32((uint32_t)size)}, sizeof(uint32_t));
    out += PREFIX_BYTES + ration__v1__stream_request__pack(&head, out + PREFIX_BYTES);
    for (channel->request_count += count; count; count--) {
        struct request *request = TAILQ_FIRST(waiting);
        out = mempcpy(out, request->encoded, request->size);
        request->stream = stream;
        request->tries++;
        request->reason[0] = '\0';
        TAILQ_REMOVE(waiting, request, link);
        ration_request_insert(channel->sent, request);
    }
    return true;
}

static void end_request(struct channel *channel, struct request *request, int status,
                        const char *reason)
{
    request->grpc_status = status;
    if (reason)
        snprintf(request->reason, sizeof request->reason, "%s", reason);
    channel->request_count--;
    channel->on_end(channel->context, request);
}

/* In a batch, a call's own failure stands in its decision. */
static const Ration__V1__StreamReply__Failure *
find_failure(const Ration__V1__StreamReply *reply, size_t index, const struct request *request)
{
    if (request->rpc == RATION_CONSUME_BATCH && reply->n_decisions)
        return NULL;
    for (size_t i = 0; i < reply->n_failures; i++)
        if (index - reply->failures[i]->index < reply->failures[i]->count)
            return reply->failures[i];
    return NULL;
}

static void answer_requests(struct stream *stream, const struct reply *reply)
{
    const Ration__V1__StreamReply *message = reply->message;
    size_t answer_count = message->n_decisions + message->n_settled;
    size_t count = MAX(answer_count, message->n_failures ? message->failures[0]->count : 1);
    bool has_found = false;
    /* Those of one message are adjacent. Some may have run out of time and gone. */
    for (struct request *request = TAILQ_FIRST(stream->channel->sent), *next; request;
         request = next) {
        next = TAILQ_NEXT(request, link);
        size_t index = request->sequence - message->sequence;
        bool is_in_it = request->stream == stream && index < count;
        if (has_found && !is_in_it)
            return;
        if (!(has_found = is_in_it))
            continue;
        const Ration__V1__StreamReply__Failure *failure = find_failure(message, index, request);
        if (failure && failure->code == GRPC_RESOURCE_EXHAUSTED && !request->goes_alone) {
            request->goes_alone = true; /* they were too much work together */
            request->tries--;
            end_request(stream->channel, request, GRPC_SEND_AGAIN, NULL);
        } else if (failure && failure->code == GRPC_UNAVAILABLE && answer_count) {
            /* The server took the message, so leaving it would only fail other calls too. */
            end_request(stream->channel, request, GRPC_SEND_AGAIN, failure->message);
        } else if (failure) {
            end_request(stream->channel, request,
                        failure->code ? (int)(failure->code & 0xFF) : GRPC_UNKNOWN,
                        failure->message);
        } else if (ration_reply_answer(reply, index, request)) {
            end_request(stream->channel, request, 0, NULL);
        } else {
            end_request(stream->channel, request, GRPC_INTERNAL,
                        "the server's reply makes no sense");
        }
    }
}

bool ration_stream_take(struct stream *stream, const uint8_t *data, size_t size)
{
    struct bytes *in = &stream->in;
    /* What a proxy says by itself is no message. */
    if (!stream->is_grpc)
        return true;
    if (!ration_bytes_add(in, data, size))
        return false;
    size_t taken = 0;
    for (uint32_t length; in->size - taken >= PREFIX_BYTES; taken += PREFIX_BYTES + length) {
        memcpy(&length, in->data + taken + 1, sizeof length);
        length = be32toh(length);
        if (in->data[taken] || length > MAX_REPLY_BYTES)
            return false;
        if (in->size - taken - PREFIX_BYTES < length)
            break;
        struct reply reply;
        bool is_fine = ration_reply_decode(&reply, in->data + taken + PREFIX_BYTES, length);
        if (is_fine)
            answer_requests(stream, &reply);
        ration_reply_release(&reply);
        if (!is_fine)
            return false;
    }
    in->size -= taken;
    if (taken && in->size)
        memmove(in->data, in->data + taken, in->size);
    return true;
}

void ration_stream_end(struct stream *stream)
{
    struct channel *channel = stream->channel;
    bool is_senseless = stream->grpc_status == 0;
    for (struct request *request = TAILQ_FIRST(channel->sent), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->stream == stream)
            end_request(channel, request, is_senseless ? GRPC_INTERNAL : stream->grpc_status,
                        is_senseless ? "the server's reply makes no sense" : stream->reason);
    }
    ration_stream_free(stream);
}

void ration_stream_free(struct stream *stream)
{
    if (stream->channel->shared == stream)
        stream->channel->shared = NULL;
    LIST_REMOVE(stream, link);
    free(stream->in.data);
    free(stream->out.data);
    free(stream);
}
