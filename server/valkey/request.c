#include "valkey/request.h"

#include <nettle/sha1.h>
#include <sodium.h>

struct script script_of(struct text source)
{
    struct script script = {.source = source};
    struct sha1_ctx context;
    uint8_t digest[SHA1_DIGEST_SIZE];
    sha1_init(&context);
    sha1_update(&context, source.size, (const uint8_t *)source.data);
    sha1_digest(&context, sizeof digest, digest);
    sodium_bin2hex(script.hash, sizeof script.hash, digest, sizeof digest);
    return script;
}

static void write_size(struct buffer *out, char kind, size_t size)
{
    buffer_add_char(out, kind);
    buffer_add_number(out, size);
    buffer_add(out, TEXT("\r\n"));
}

static void write_word(struct buffer *out, struct text start, struct text end)
{
    write_size(out, '$', start.size + end.size);
    buffer_add(out, start);
    buffer_add(out, end);
    buffer_add(out, TEXT("\r\n"));
}

void request_add(struct request *request, struct text word)
{
    write_word(&request->words, word, TEXT(""));
    request->word_count++;
}

void request_add_number(struct request *request, uint64_t number)
{
    char bytes[24]; /* enough, but a buffer with no arena would be taken for the heap's */
    struct buffer digits = {bytes, .capacity = sizeof bytes, .arena = &(struct arena){0}};
    buffer_add_number(&digits, number);
    request_add(request, buffer_text(&digits));
}

void request_add_key(struct request *request, unsigned lane, struct text name)
{
    write_word(&request->words, lane_prefix(lane), name);
    request->word_count++;
}

void request_write(const struct request *request, struct buffer *out)
{
    const struct script *script = request->script;
    write_size(out, '*', request->word_count + (script ? 2 : 0));
    if (script) {
        write_word(out, TEXT("EVAL"), request->sends_source ? TEXT("") : TEXT("SHA"));
        write_word(out, request->sends_source ? script->source : text_of(script->hash), TEXT(""));
    }
    buffer_add(out, buffer_text(&request->words));
}

const redisReply *reply_at(const redisReply *reply, size_t index)
{
    static const redisReply none = {.type = REDIS_REPLY_NIL};
    return index < reply->elements ? reply->element[index] : &none;
}
