/* One command or script call, in RESP. */
#pragma once

#include "valkey/lane.h"

#include <hiredis/hiredis.h>
#include <sys/queue.h>

#define SCRIPT_HASH_BYTES 40

struct script {
    struct text source;
    char hash[SCRIPT_HASH_BYTES + 1];
};

struct script script_of(struct text source);

struct request {
    /* Given by the caller, who zeroes the rest. */
    unsigned lane;
    const struct script *script; /* if set, the first word is its number of keys */
    struct buffer words;
    const char *own_error; /* an error that has this is for `done`, and no fault of the node */
    /* Takes over the reply, which is an error only if that is its own, or if the lane's slot is on
     * the move and nothing was done. It is NULL if the connection was lost, and then the request
     * may or may not have run. */
    void (*done)(struct request *request, redisReply *reply);

    size_t word_count;
    unsigned redirect_count;
    bool sends_source;
    bool awaits_asking; /* the next reply is that to ASKING */
    STAILQ_ENTRY(request) link;
};

void request_add(struct request *request, struct text word);
void request_add_number(struct request *request, uint64_t number);
void request_add_key(struct request *request, unsigned lane, struct text name);

void request_write(const struct request *request, struct buffer *out);

/* Empty unless it is a string. */
static inline struct text reply_text(const redisReply *reply)
{
    return (struct text){reply->str, reply->str ? reply->len : 0};
}

/* An element of an array, or an empty reply if there is none, so that any shape can be read. */
const redisReply *reply_at(const redisReply *reply, size_t index);
