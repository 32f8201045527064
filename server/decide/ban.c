/* Stored: how many bans in a row the counter has had. It expires a day after the last one ends. */
#include "decide/ban.h"

#include "base/memory.h"
#include "base/timestamp.h"

#define REMEMBERED_MS DAY_MS

static void shut(struct match *match, uint64_t left_ms)
{
    match->meter->ban_left_ms = left_ms;
    if (left_ms && match->verdict <= VERDICT_WAIT) {
        match->verdict = VERDICT_WAIT;
        match->wait_ms = MAX(match->wait_ms, left_ms);
    }
}

void ban_judge(const struct posting *posting, struct match *match)
{
    uint64_t expires_ms = match->meter->ban->state.expires_ms;
    match->meter->has_started_ban = false;
    shut(match, match->limit->is_shadow
                    ? 0
                    : expires_ms - MIN(expires_ms, posting->now.steady_ms + REMEMBERED_MS));
}

void ban_start(const struct posting *posting, struct match *match)
{
    struct meter *meter = match->meter;
    struct cell *cell = meter->ban;
    if (match->verdict != VERDICT_WAIT || meter->ban_left_ms || match->limit->is_shadow ||
        match->sharing || match->inherits || posting->transaction->doubt.cause ||
        (cell->is_cramped && !cell->state.bytes.size))
        return;
    const struct amounts *lengths_ms = &match->limit->ban_lengths_ms;
    size_t step =
        MIN(cell->state.bytes.size ? (uint8_t)*cell->state.bytes.data : 0U, lengths_ms->count - 1);
    uint64_t length_ms = lengths_ms->items[step];
    cell->edit = (struct edit){
        true, 0, arena_copy(posting->arena, (struct text){&(char){(char)(step + 1)}, 1}),
        posting->now.steady_ms + length_ms + REMEMBERED_MS};
    shut(match, length_ms);
    meter->has_started_ban = true;

    const struct caller *caller = &meter->decision->caller;
    if (caller->kind != CALLER_AUTHENTICATED || !posting_may_notify(posting))
        return;
    Event *event = meter_new_event(posting, match, "ban.started");
    event->holder = to_wire(caller->holder);
    event->org = to_wire(caller->org);
    SET_OPTIONAL(event, until_ms, posting->now.wall_ms + length_ms);
    posting_add_event(posting, cell, event);
}
