/* From a reply, or the lack of one, to decisions. */
#include "request.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 16
/* Messages and their texts take about this many times as much as their encoding. */
#define DECODED_FACTOR 8

/* The decisions of one reply share a chain of blocks, whose first counts them. */
struct block {
    struct block *next;
    size_t room;
    size_t used;
    atomic_size_t owners;
    _Alignas(ALIGNMENT) char bytes[];
};

/* What a decision's `memory` points to. */
struct origin {
    struct block *blocks;
    const Ration__V1__Decision *reply; /* NULL if no server made it */
};

static struct block *new_block(size_t room)
{
    struct block *block = malloc(sizeof *block + room);
    if (block)
        *block = (struct block){.room = room, .owners = 1};
    return block;
}

static void *allocate(void *context, size_t size)
{
    struct block *first = context;
    struct block *block = first->next ? first->next : first;
    size = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (block->room - block->used < size) {
        block = new_block(size + 2 * block->room);
        if (!block)
            return NULL;
        block->next = first->next;
        first->next = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

static void keep(void *context, void *pointer)
{
    (void)context, (void)pointer;
}

static void release_blocks(struct block *block)
{
    if (!block || --block->owners)
        return;
    for (struct block *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

void ration_release(struct ration_decision *decision)
{
    const struct origin *origin = decision->memory;
    if (origin)
        release_blocks(origin->blocks);
    decision->memory = NULL;
}

static const Ration__V1__Decision *reply_of(const struct ration_decision *decision)
{
    return decision->memory ? ((const struct origin *)decision->memory)->reply : NULL;
}

const char *ration_decision_org(const struct ration_decision *decision)
{
    return reply_of(decision) ? reply_of(decision)->org : "";
}

const char *ration_decision_receipt(const struct ration_decision *decision)
{
    return reply_of(decision) ? reply_of(decision)->receipt : "";
}

const char *ration_limit_plan(const struct ration_decision *decision, size_t index)
{
    const Ration__V1__Decision *reply = reply_of(decision);
    return reply && index < reply->n_limits ? reply->limits[index]->plan : "";
}

void ration_decide_alone(struct ration_decision *decision, enum ration_error error,
                         const char *reason, bool fail_open)
{
    bool is_allowed = fail_open && error == RATION_UNAVAILABLE;
    *decision = (struct ration_decision){
        .allowed = is_allowed,
        .status = is_allowed                     ? 200
                  : error == RATION_UNAVAILABLE  ? 503
                  : error == RATION_INVALID_CALL ? 400
                                                 : 500,
        .error = error,
        .outcome = error == RATION_INVALID_CALL ? RATION_MALFORMED : RATION_NO_ANSWER,
        .body = "",
        .holder = "",
        .key_id = "",
        .plan = "",
        .reason = reason,
    };
}

static bool convert(struct block *memory, const Ration__V1__Decision *reply,
                    struct ration_decision *decision)
{
    struct ration_limit *limits = allocate(memory, reply->n_limits * sizeof *limits);
    struct ration_header *headers = allocate(memory, reply->n_headers * sizeof *headers);
    struct origin *origin = allocate(memory, sizeof *origin);
    if (!limits || !headers || !origin || !reply->outcome)
        return false;
    *origin = (struct origin){memory, reply};
    for (size_t i = 0; i < reply->n_limits; i++) {
        const Ration__V1__LimitState *limit = reply->limits[i];
        limits[i] = (struct ration_limit){limit->name,     limit->limit,    limit->remaining,
                                          limit->reset_ms, limit->exceeded, limit->shadow};
    }
    for (size_t i = 0; i < reply->n_headers; i++)
        headers[i] = (struct ration_header){reply->headers[i]->name, reply->headers[i]->value};
    enum ration_outcome outcome = (enum ration_outcome)reply->outcome;
    *decision = (struct ration_decision){
        .allowed = outcome == RATION_ALLOWED,
        .degraded = reply->degraded,
        .status = reply->status,
        .error = outcome == RATION_MALFORMED ? RATION_INVALID_CALL : RATION_OK,
        .outcome = outcome,
        .retry_after_ms = reply->retry_after_ms,
        .decided_at_ms = reply->decided_at_ms,
        .limits = limits,
        .limit_count = reply->n_limits,
        .headers = headers,
        .header_count = reply->n_headers,
        .body = reply->body,
        .holder = reply->holder,
        .key_id = reply->key_id,
        .plan = reply->plan,
        .reason = reply->reason,
        .memory = origin,
    };
    return true;
}

bool ration_reply_decode(struct reply *reply, const uint8_t *bytes, size_t size)
{
    *reply = (struct reply){.memory = new_block(DECODED_FACTOR * size + REASON_BYTES)};
    if (reply->memory)
        reply->message = ration__v1__stream_reply__unpack(
            &(ProtobufCAllocator){allocate, keep, reply->memory}, size, bytes);
    return reply->message;
}

void ration_reply_release(struct reply *reply)
{
    release_blocks(reply->memory);
}

bool ration_reply_answer(const struct reply *reply, size_t index, struct request *request)
{
    const Ration__V1__StreamReply *message = reply->message;
    if (request->is_settlement) {
        request->settled = index < message->n_settled
                               ? (enum ration_settled)message->settled[index]->result
                               : RATION_NOT_SETTLED;
        return request->settled;
    }
    bool is_fine = index + request->count <= message->n_decisions;
    for (size_t i = 0; is_fine && i < request->count; i++)
        is_fine = convert(reply->memory, message->decisions[index + i], &request->decisions[i]);
    if (is_fine)
        reply->memory->owners += request->count;
    return is_fine;
}

void ration_request_decide_alone(struct request *request, bool fail_open)
{
    struct block *memory = request->count ? new_block(REASON_BYTES + sizeof(struct origin)) : NULL;
    const char *reason = "out of memory";
    struct origin *no_reply = memory ? allocate(memory, sizeof *no_reply) : NULL;
    if (memory) {
        memory->owners = request->count;
        *no_reply = (struct origin){memory, NULL};
        char *copy = allocate(memory, REASON_BYTES);
        snprintf(copy, REASON_BYTES, "%s", request->reason);
        reason = copy;
    }
    for (size_t i = 0; i < request->count; i++) {
        ration_decide_alone(&request->decisions[i], request->error, reason, fail_open);
        request->decisions[i].memory = no_reply;
    }
}
