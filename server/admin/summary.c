#include "admin/summary.h"

#include "base/memory.h"

static void keep(struct arena *arena, struct buffer *place, const ActivityRow *row)
{
    place->arena = arena;
    place->size = 0;
    message_encode(place, row);
}

void activity_summary_add(struct activity_summary *summary, const ActivityRow *row,
                          Ration__V1__Activity *reply)
{
    struct arena *arena = summary->arena;
    uint64_t into_ms = row->at_ms - MIN(row->at_ms, summary->from_ms);
    uint64_t start_ms = summary->from_ms + into_ms - into_ms % summary->step_ms;
    if (!reply->n_steps || reply->steps[reply->n_steps - 1]->at_ms != start_ms)
        ((ActivityRow *)MESSAGE_ADD(arena, reply, steps, DESCRIPTOR_OF(activity_row)))->at_ms =
            start_ms;
    ActivityRow *step = reply->steps[reply->n_steps - 1];
    step->others |= row->others;
    if (row->others)
        return;
    step->allowed += row->allowed;
    step->refused += row->refused;
    if (row->at_ms + row->last_call_ms >= summary->last_ms) {
        summary->last_ms = row->at_ms + row->last_call_ms;
        keep(arena, &summary->last, row);
    }
    if (!summary->refusals)
        summary->refusals = ARENA_NEW(arena, struct buffer, summary->most_refusals);
    if (row->refused)
        keep(arena, &summary->refusals[summary->refusal_count++ % summary->most_refusals], row);
}

static ActivityRow *kept_row(struct arena *arena, const struct buffer *place)
{
    const char *problem;
    return activity_row_shown(arena, must(message_decode(arena, &DESCRIPTOR_OF(activity_row),
                                                         buffer_text(place), &problem)));
}

void activity_summary_finish(const struct activity_summary *summary, Ration__V1__Activity *reply)
{
    size_t count = summary->refusal_count, most = summary->most_refusals;
    reply->truncated = count > most;
    for (size_t i = count - MIN(count, most); i < count; i++)
        *ARENA_PUSH(summary->arena, reply->rows, reply->n_rows) =
            kept_row(summary->arena, &summary->refusals[i % most]);
    if (summary->last.size)
        reply->last = kept_row(summary->arena, &summary->last);
}
