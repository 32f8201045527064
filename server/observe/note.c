#include "observe/note.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/cause.h"

#include <assert.h>

ALWAYS_INLINE void write_note(struct buffer *out, struct note_head head,
                              const struct text texts[NOTE_TEXTS])
{
    char *start = buffer_room(out, sizeof head + (size_t)NOTE_TEXTS * MAX_NAME_BYTES);
    char *end = start + sizeof head;
#pragma GCC unroll 10
    for (size_t i = 0; i < NOTE_TEXTS; i++) {
        assert(texts[i].size <= MAX_NAME_BYTES);
        head.sizes[i] = (uint16_t)texts[i].size;
        end = text_put(end, texts[i]);
    }
    memcpy(start, &head, sizeof head);
    buffer_end_at(out, end);
}

static struct text counter_detail(const struct decision *decision, const struct match *match)
{
    const struct limit *limit = match->limit;
    if (!limit->part_count || (limit->part_count == 1 && limit->parts[0].kind == PER_HOLDER))
        return TEXT("");
    struct text detail = subject_describe(decision, match);
    detail.size = MIN(detail.size, MAX_NAME_BYTES);
    while (!text_is_utf8(detail))
        detail.size--;
    return detail;
}

static void write_nearness(struct buffer *out, const struct decision *decision,
                           const struct match *match)
{
    const LimitState *state = &match->state;
    const struct caller *caller = &decision->caller;
    struct buffer ip = {.arena = decision->arena};
    if (!caller->holder.size)
        write_counted_address(&ip, decision);
    uint64_t percent = state->limit ? (state->limit - state->remaining) * 100 / state->limit : 100;
    write_note(out,
               (struct note_head){decision->now.wall_ms, .status = state->exceeded ? 429 : 200,
                                  .is_descriptor = decision->is_descriptor,
                                  .used_percent = (uint8_t)MAX(percent, 1)},
               (const struct text[NOTE_TEXTS]){[NOTE_HOLDER] = caller->holder,
                                               [NOTE_CAUSE] = match->limit->name,
                                               [NOTE_IP] = buffer_text(&ip),
                                               [NOTE_DETAIL] = counter_detail(decision, match)});
}

void note_write(struct buffer *out, const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    const struct api_key *ended_key = caller->holder.size ? NULL : caller->ended_key;
    bool is_refused = decision->reply.outcome != OUTCOME(ALLOWED);
    bool is_limited_per_ip = decision->refuser && limit_counts_by(decision->refuser->limit, PER_IP);
    struct buffer ip = {.arena = decision->arena};
    if (!caller->holder.size || is_limited_per_ip || (is_refused && caller->has_ip))
        write_counted_address(&ip, decision);
    const struct text texts[NOTE_TEXTS] = {
        [NOTE_HOLDER] = ended_key ? ended_key->holder : caller->holder,
        [NOTE_KEY_ID] = ended_key ? ended_key->id : caller->key_id,
        [NOTE_CAUSE] = is_refused ? refusal_cause(decision) : TEXT(""),
        [NOTE_IP] = buffer_text(&ip),
        [NOTE_PLAN] = caller->holder.size ? from_wire(decision->call->plan) : TEXT(""),
        [NOTE_ORG] = caller->holder.size ? from_wire(decision->call->org) : TEXT(""),
        [NOTE_SUBSCRIPTION] =
            !caller->holder.size ? TEXT("") : from_wire(decision->call->subscription),
        [NOTE_MEMBER_OF] = caller->org,
        [NOTE_DETAIL] = decision->refuser ? counter_detail(decision, decision->refuser)
                        : is_refused && !decision->problem ? text_of(decision->gate_reason)
                                                           : TEXT(""),
        [NOTE_REQUEST_ID] =
            is_refused ? text_or(decision->request_id, call_request_id(decision->call)) : TEXT(""),
    };
    write_note(out,
               (struct note_head){
                   decision->now.wall_ms, 0, (uint16_t)decision->reply.status, caller->terms.key,
                   is_limited_per_ip, decision->is_descriptor,
                   .wait_seconds = (uint32_t)MIN(
                       (decision->reply.retry_after_ms + SECOND_MS - 1) / SECOND_MS, UINT32_MAX)},
               texts);
    for (size_t i = 0; i < decision->match_count && !is_refused; i++) {
        const LimitState *state = &decision->matches[i].state;
        if (state->exceeded || (state->limit && state->remaining <= state->limit / 2))
            write_nearness(out, decision, &decision->matches[i]);
    }
}

void note_write_spending(struct buffer *out, const struct spending *spending)
{
    for (const struct match *match = spending->matches;
         match < spending->matches + spending->match_count; match++)
        if (match->spent && match->limit->scope == SCOPE_ORG)
            write_note(out, (struct note_head){spending->wall_ms, .spent = match->spent},
                       (const struct text[NOTE_TEXTS]){[NOTE_HOLDER] = spending->holder,
                                                       [NOTE_CAUSE] = match->limit->name,
                                                       [NOTE_MEMBER_OF] = spending->org});
}
