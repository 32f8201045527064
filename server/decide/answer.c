#include "decide/answer.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "decide/apply.h"

#define REMEMBERED_MS MINUTE_MS
/* For a retry that was sent in time, and is read late. */
#define RETRY_SLACK_MS 500

/* An answer starts with these flags, above a hash of what it depends on. Then come the low bits of
 * its time; its receipt's key; for each limit, varints of its use with whether it was exceeded, and
 * of its reset; and a request id. */
#define HEAD_BYTES 2
#define IS_NUMBERS 0x80U /* which the first byte of a Decision never has */
#define IS_DEGRADED 0x40U
#define HAS_RECEIPT 0x20U
#define FLAGS (IS_NUMBERS | IS_DEGRADED | HAS_RECEIPT)
#define TIME_BYTES 2

static uint64_t lifetime_ms(const Call *call)
{
    return call->retry_within_ms
               ? MIN(call->retry_within_ms + (uint64_t)RETRY_SLACK_MS, REMEMBERED_MS)
               : REMEMBERED_MS;
}

/* With who calls and where to, so that a number that is reused lets nobody else pass for free. No
 * encoded Call starts with a zero. */
static void write_sequence(struct buffer *out, const struct decision *decision)
{
    const Call *call = decision->call;
    uint64_t caller = hash_text(text_or(from_wire(call->holder), from_wire(call->api_key)), 0);
    caller = hash_text(from_wire(call->path), hash_text(from_wire(call->ip), caller));
    buffer_add_integer(out, caller << 8, sizeof caller);
    buffer_add_integer(out, decision->sequence, sizeof decision->sequence);
    buffer_add(out, decision->client_id);
}

void answer_make_cell(struct decision *decision, struct cell *cell)
{
    static const enum counter_class classes[2][2] = {
        {COUNTER_ANSWER, COUNTER_CORRECTION}, {COUNTER_BRIEF_ANSWER, COUNTER_BRIEF_CORRECTION}};
    const struct store_session *session = decision->decider->session;
    struct buffer *subject = &decision->decider->subject;
    subject->size = 0;
    buffer_add(subject, TEXT("answer:"));
    buffer_add_char(subject, (char)decision->action);
    if (decision->client_id.size)
        write_sequence(subject, decision);
    else
        call_write_fingerprint(subject, decision->call);
    *cell = (struct cell){
        .key = store_key(session->store, buffer_text(subject)),
        .label = {.class = classes[decision->call->retry_within_ms > 0]
                                  [decision_traits(decision)->is_correction]},
    };
    decision->answer = cell;
    decision->has_room_for_answer =
        !session->memory.is_high || !session->store->methods->sharing(session->store, &cell->label);
}

bool answer_is_required(const struct decision *decision)
{
    return decision->answer->label.class != COUNTER_ANSWER;
}

static uint64_t context_hash(const struct decision *decision)
{
    uint64_t hash = decision->match_count;
    for (size_t i = 0; i < decision->match_count; i++) {
        const struct match *match = &decision->matches[i];
        const uint64_t numbers[] = {match->limit->identity, match->rate.capacity};
        hash = hash_text((struct text){(const char *)numbers, sizeof numbers}, hash);
    }
    return hash & ~(uint64_t)FLAGS & 0xFFFF;
}

/* It has no reset, so what had been granted takes that place. */
static bool is_balance(const struct match *match)
{
    return match->limit->algorithm == &prepaid;
}

void answer_remember(struct decision *decision)
{
    const Call *call = decision->call;
    struct buffer out = {.arena = decision->arena};
    buffer_add_integer(&out,
                       context_hash(decision) | IS_NUMBERS |
                           (decision->is_degraded ? IS_DEGRADED : 0) |
                           (decision->receipt_key ? HAS_RECEIPT : 0),
                       HEAD_BYTES);
    buffer_add_integer(&out, decision->now.wall_ms, TIME_BYTES);
    if (decision->receipt_key)
        buffer_add_bytes(&out, decision->receipt_key, sizeof *decision->receipt_key);
    for (size_t i = 0; i < decision->match_count; i++) {
        const LimitState *state = &decision->matches[i].state;
        buffer_add_varint(&out, (state->limit - state->remaining) << 1 | (uint64_t)state->exceeded);
        buffer_add_varint(&out, is_balance(&decision->matches[i]) ? state->limit : state->reset_ms);
    }
    /* A client that retries by itself sends the same one again. */
    if (!call->omit_response && !call->retry_within_ms)
        buffer_add(&out, call_request_id(call));
    decision->answer->edit =
        (struct edit){true, 0, buffer_text(&out), decision->now.steady_ms + lifetime_ms(call)};
}

/* Formats 1 and 2 have the whole reply. */
static bool recall_reply(struct decision *decision, const struct cell *cell)
{
    const char *problem;
    const Decision *first = cell->state.bytes.size
                                ? message_decode(decision->arena, &ration__v1__decision__descriptor,
                                                 cell->state.bytes, &problem)
                                : NULL;
    if (!first)
        return false;
    decision->reply = *first;
    return true;
}

/* Its expiry tells its age. The two clocks may have moved a little against each other since. */
static uint64_t first_wall_ms(const struct decision *decision, uint64_t low_bits)
{
    uint64_t age_ms =
        decision->now.steady_ms + lifetime_ms(decision->call) - decision->answer->state.expires_ms;
    uint64_t about_ms = decision->now.wall_ms - age_ms;
    return about_ms + (uint64_t)(int16_t)(low_bits - about_ms);
}

/* Its key has been revoked or has expired since. False if it is gone altogether. */
static bool recall_caller(struct decision *decision)
{
    struct caller caller = {.is_past = true};
    caller_identify(&caller, decision->arena, decision->call, decision->decider->directory,
                    decision->policy, decision->now.wall_ms);
    if (caller.kind == CALLER_AUTHENTICATED)
        decision->caller = caller;
    return caller.kind == CALLER_AUTHENTICATED;
}

enum recall answer_recall(struct decision *decision)
{
    struct text rest = decision->answer->state.bytes;
    uint64_t head, low_bits;
    if (!take_integer(&rest, HEAD_BYTES, &head) || !take_integer(&rest, TIME_BYTES, &low_bits))
        return RECALL_NOTHING;
    if (!(head & IS_NUMBERS))
        return recall_reply(decision, decision->answer) ? RECALL_REPLY : RECALL_NOTHING;
    if (decision->caller.kind == CALLER_INVALID_KEY && decision_traits(decision)->may_refuse) {
        if (!recall_caller(decision))
            return RECALL_NOTHING;
        decision->match_count = decision->unlimited_count = 0;
    }

    if (head & HAS_RECEIPT && rest.size >= sizeof *decision->receipt_key) {
        decision->receipt_key = memcpy(ARENA_NEW(decision->arena, struct counter_key, 1), rest.data,
                                       sizeof *decision->receipt_key);
        rest = text_skip(rest, sizeof *decision->receipt_key);
    }

    /* If its limits have changed, they are reported as they stand. */
    bool is_same = (head & ~(uint64_t)FLAGS) == context_hash(decision);
    for (size_t i = 0; i < decision->match_count; i++) {
        struct match *match = &decision->matches[i];
        match_judge(decision, match);
        match->cell->edit.is_made = false;
        match->verdict = VERDICT_FITS;
        match_report(match);
        uint64_t use;
        if (is_same && take_varint64(&rest, &use) &&
            take_varint64(&rest,
                          is_balance(match) ? &match->state.limit : &match->state.reset_ms)) {
            match->state.remaining = match->state.limit - MIN(match->state.limit, use >> 1);
            match->state.exceeded = (use & 1) != 0;
        }
    }
    decision->reply.outcome = OUTCOME(ALLOWED);
    decision->is_degraded = head & IS_DEGRADED;
    decision->ignores_request_id = is_same && !decision->call->retry_within_ms;
    decision->request_id = is_same ? arena_copy(decision->arena, rest) : TEXT("");
    decision->now.wall_ms = first_wall_ms(decision, low_bits);
    return RECALL_NUMBERS;
}
