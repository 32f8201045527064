#include "fleet/counters/backlog.h"

#include "base/bounds.h"
#include "base/buffer.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/mark.h"
#include "limit/totals.h"
#include "store/counter.h"
#include "wire/admin.h"

static bool take_state(struct text *rest, struct state *state)
{
    return take_varint64(rest, &state->expires_ms) && take_sized(rest, &state->bytes);
}

/* Format 2 has these as varints. */
enum field {
    REPLICA_COUNT,
    ALGORITHM, /* its place in the list; past that, an answer */
    COUNT,
    PERIOD_MS,
    CAPACITY,
    CALENDAR,
    ZONE_OFFSETS,
    FIELD_COUNT,
};

static bool take_zone(struct arena *arena, struct text *rest, uint64_t count, struct rate *rate)
{
    if (!count || count > rest->size)
        return !count;
    struct zone *zone = ARENA_NEW(arena, struct zone, 1);
    *zone = (struct zone){ARENA_NEW(arena, struct zone_offset, count), count};
    rate->zone = zone;
    for (size_t i = 0; i < count; i++)
        if (!take_varint64(rest, (uint64_t *)&zone->offsets[i].from_ms) ||
            !take_varint64(rest, (uint64_t *)&zone->offsets[i].offset_ms))
            return false;
    return true;
}

static bool read_format_2(struct arena *arena, struct text bytes, struct backlog *backlog)
{
    uint64_t fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (!take_varint64(&bytes, &fields[i]))
            return false;
    *backlog = (struct backlog){
        .algorithm = fields[ALGORITHM] < ALGORITHM_COUNT ? algorithms[fields[ALGORITHM]] : NULL,
        .rate = {fields[COUNT], fields[PERIOD_MS], fields[CAPACITY],
                 .calendar = (enum calendar_unit)fields[CALENDAR]},
        .replica_count = (unsigned)fields[REPLICA_COUNT],
    };
    return take_zone(arena, &bytes, fields[ZONE_OFFSETS], &backlog->rate) &&
           take_state(&bytes, &backlog->base) && take_state(&bytes, &backlog->view);
}

static struct state read_state(const Ration__V1__Backlog__State *stored)
{
    return stored ? (struct state){from_wire(stored->bytes), stored->expires_ms}
                  : (struct state){0};
}

static bool read_message(struct arena *arena, struct text bytes, struct backlog *backlog)
{
    const char *problem;
    const Ration__V1__Backlog *stored =
        message_decode(arena, &DESCRIPTOR_OF(backlog), bytes, &problem);
    if (!stored || stored->algorithm > ALGORITHM_COUNT)
        return false;
    *backlog = (struct backlog){
        stored->algorithm ? algorithms[stored->algorithm - 1] : NULL,
        {stored->count, stored->period_ms, stored->capacity,
         .calendar = (enum calendar_unit)stored->calendar, .anchor_ms = stored->anchor_ms},
        stored->replica_count,
        read_state(stored->paid),
        read_state(stored->view),
        {stored->steady_ms, stored->wall_ms},
        stored->short_since_ms,
        stored->payment_number,
        {stored->sent_replica_count, read_state(stored->sent_paid), read_state(stored->sent_view)},
        from_wire(stored->deferred),
    };
    struct zone *zone = ARENA_NEW(arena, struct zone, 1);
    for (size_t i = 0; i + 1 < stored->n_zone; i += 2)
        *ARENA_PUSH(arena, zone->offsets, zone->count) =
            (struct zone_offset){stored->zone[i], stored->zone[i + 1]};
    backlog->rate.zone = zone->count ? zone : NULL;
    return true;
}

static bool is_zone_sound(const struct zone *zone)
{
    int64_t earliest_ms = 0;
    for (size_t i = 0; zone && i < zone->count; i++) {
        struct zone_offset each = zone->offsets[i];
        if (each.from_ms < earliest_ms || each.from_ms > (int64_t)LAST_EXPIRY_MS ||
            each.offset_ms <= -(int64_t)DAY_MS || each.offset_ms >= (int64_t)DAY_MS)
            return false;
        earliest_ms = each.from_ms + 1;
    }
    return true;
}

/* The algorithms take for granted what a policy ensures. */
static bool is_sound(const struct backlog *backlog)
{
    const struct algorithm *algorithm = backlog->algorithm;
    const struct rate *rate = &backlog->rate;
    const uint64_t times_ms[] = {backlog->base.expires_ms,
                                 backlog->view.expires_ms,
                                 backlog->sent.base.expires_ms,
                                 backlog->sent.view.expires_ms,
                                 backlog->changed.steady_ms,
                                 backlog->changed.wall_ms,
                                 rate->anchor_ms};
    for (size_t i = 0; i < COUNT_OF(times_ms); i++)
        if (times_ms[i] > LAST_EXPIRY_MS)
            return false;
    if (!backlog->replica_count || rate->calendar > CALENDAR_YEAR || !is_zone_sound(rate->zone))
        return false;
    return !algorithm || algorithm == &prepaid || algorithm == &recorded_totals ||
           (algorithm_takes(algorithm, rate) && rate->period_ms &&
            rate->period_ms <= MAX_PERIOD_DAYS * DAY_MS);
}

bool backlog_read(struct arena *arena, struct text bytes, struct backlog *backlog)
{
    bool is_read = bytes.size && !bytes.data[0] ? read_message(arena, text_skip(bytes, 1), backlog)
                                                : read_format_2(arena, bytes, backlog);
    return is_read && is_sound(backlog);
}

static Ration__V1__Backlog__State *describe_state(struct arena *arena, struct state state)
{
    Ration__V1__Backlog__State *stored = message_new(arena, &DESCRIPTOR_OF(backlog__state));
    stored->expires_ms = state.expires_ms;
    stored->bytes = to_wire(state.bytes);
    return stored;
}

uint64_t backlog_deferred_until_ms(const struct backlog *backlog)
{
    return MIN(backlog->base.expires_ms + MARK_KEPT_MS, LAST_EXPIRY_MS);
}

static uint64_t kept_until_ms(const struct backlog *backlog, struct instant now)
{
    uint64_t expires_ms = MAX(backlog->base.expires_ms, backlog->view.expires_ms);
    /* What has been taken back since may be on its way to Valkey. */
    expires_ms = MAX(expires_ms, MAX(backlog->sent.base.expires_ms, backlog->sent.view.expires_ms));
    /* A slot that it has taken and freed may be on its way to Valkey. */
    if (backlog->algorithm == &concurrency)
        expires_ms = MAX(expires_ms, now.steady_ms + backlog->rate.period_ms);
    return backlog->deferred.size ? MAX(expires_ms, backlog_deferred_until_ms(backlog))
                                  : expires_ms;
}

struct edit backlog_write(struct arena *arena, const struct backlog *backlog, struct instant now,
                          struct instant local)
{
    now = backlog_time(backlog, now);
    uint64_t expires_ms = kept_until_ms(backlog, now);
    if (expires_ms <= now.steady_ms)
        return (struct edit){.is_made = true};
    const struct rate *rate = &backlog->rate;
    const struct zone *zone = zone_near(arena, rate->zone, now.wall_ms);
    Ration__V1__Backlog stored = {
        PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(backlog)),
        .replica_count = backlog->replica_count,
        .count = rate->count,
        .period_ms = rate->period_ms,
        .capacity = rate->capacity,
        .calendar = rate->calendar,
        .anchor_ms = rate->anchor_ms,
        .paid = describe_state(arena, backlog->base),
        .view = describe_state(arena, backlog->view),
        .steady_ms = now.steady_ms,
        .wall_ms = now.wall_ms,
        .short_since_ms = backlog->short_since_ms,
        .payment_number = backlog->payment_number,
        .sent_replica_count = backlog->sent.replica_count,
        .deferred = to_wire(backlog->deferred),
    };
    if (backlog->sent.replica_count) {
        stored.sent_paid = describe_state(arena, backlog->sent.base);
        stored.sent_view = describe_state(arena, backlog->sent.view);
    }
    for (uint32_t i = 0; i < ALGORITHM_COUNT; i++)
        if (algorithms[i] == backlog->algorithm)
            stored.algorithm = i + 1;
    for (size_t i = 0; zone && i < zone->count; i++) {
        *ARENA_PUSH(arena, stored.zone, stored.n_zone) = zone->offsets[i].from_ms;
        *ARENA_PUSH(arena, stored.zone, stored.n_zone) = zone->offsets[i].offset_ms;
    }
    struct buffer out = {.arena = arena};
    buffer_add_char(&out, 0);
    message_encode(&out, &stored);
    return (struct edit){true, 0, buffer_text(&out),
                         MIN(local.steady_ms + (expires_ms - now.steady_ms), LAST_EXPIRY_MS)};
}

static struct budget open_budget(struct arena *arena, const struct backlog *backlog,
                                 struct state state, struct instant now, struct edit *edit)
{
    struct budget budget = {&backlog->rate, now,          state_at(state, now.steady_ms),
                            .arena = arena, .edit = edit, .keeps_window = true};
    backlog->algorithm->open(&budget);
    return budget;
}

static int64_t spent_in(struct arena *arena, const struct backlog *backlog, struct state state,
                        struct instant now)
{
    struct budget budget = open_budget(arena, backlog, state, now, &(struct edit){0});
    return (int64_t)(MIN(budget.used, MAX_USED) + MIN(budget.set_aside, MAX_USED));
}

int64_t backlog_owed(struct arena *arena, const struct backlog *backlog, struct instant now)
{
    now = backlog_time(backlog, now);
    if (!backlog_is_amount(backlog))
        return (backlog->algorithm || backlog->view.expires_ms > now.steady_ms) &&
               !state_equal(state_at(backlog->view, now.steady_ms),
                            state_at(backlog->base, now.steady_ms));
    int64_t spent =
        spent_in(arena, backlog, backlog->view, now) - spent_in(arena, backlog, backlog->base, now);
    /* Rounded so that it errs towards charging. */
    return (spent > 0 ? spent + backlog->replica_count - 1 : spent) / backlog->replica_count;
}

uint64_t backlog_known_used(struct arena *arena, const struct backlog *backlog, struct state known,
                            struct instant now)
{
    struct budget view = open_budget(arena, backlog, backlog->view, now, &(struct edit){0});
    /* A new anchor has begun a window that only this replica is known to have used. */
    if (open_budget(arena, backlog, known, now, &(struct edit){0}).window.start_ms !=
        view.window.start_ms)
        return view.used / backlog->replica_count;
    struct backlog sent = backlog_as_sent(*backlog);
    /* `known` may have that payment already. */
    int64_t doubtful = backlog->sent.replica_count ? backlog_owed(arena, &sent, now) : 0;
    int64_t used = spent_in(arena, backlog, known, now) + backlog_owed(arena, backlog, now);
    return (uint64_t)MAX(used - MAX(doubtful, 0), 0);
}

struct edit backlog_pay(struct arena *arena, const struct backlog *backlog, struct state state,
                        int64_t amount, struct instant now)
{
    if (!backlog->algorithm)
        return (struct edit){!state.bytes.size || state_equal(state, backlog->base) ||
                                 backlog->view.bytes.size == CLOSED_RECEIPT_BYTES,
                             0, backlog->view.bytes, backlog->view.expires_ms};
    struct edit edit = {0};
    struct budget budget = open_budget(arena, backlog, state, now, &edit);
    if (backlog->algorithm->merge)
        backlog->algorithm->merge(&budget, backlog->base, backlog->view, (unsigned)amount);
    else if (amount > 0)
        backlog->algorithm->charge(&budget, (uint64_t)amount);
    else
        backlog->algorithm->refund(&budget, (uint64_t)-amount, 0);
    return edit;
}

bool backlog_falls_short(struct arena *arena, const struct backlog *backlog, struct state state,
                         int64_t amount, struct instant now, struct edit *edit)
{
    if (backlog->algorithm == &recorded_totals)
        return totals_trim(arena, state, edit);
    return amount < 0 && (backlog->algorithm == &prepaid || backlog->algorithm == &fixed_window) &&
           spent_in(arena, backlog, state, now) < -amount;
}

void backlog_add_refund(struct arena *arena, struct backlog *backlog, uint64_t cost,
                        struct instant now)
{
    struct edit edit = backlog_pay(arena, backlog, backlog->base, (int64_t)cost, now);
    backlog->base = state_edited(arena, backlog->base, &edit);
}

void backlog_credit(struct arena *arena, struct backlog *backlog, int64_t amount,
                    struct instant then)
{
    if (!backlog_is_amount(backlog) || !amount)
        return;
    /* Charging the other side cannot hit the floor that a refund would. */
    struct state *side = amount > 0 ? &backlog->base : &backlog->view;
    uint64_t cost = amount_times((uint64_t)(amount > 0 ? amount : -amount), backlog->replica_count);
    struct edit edit =
        backlog_pay(arena, backlog, *side, (int64_t)cost, backlog_time(backlog, then));
    *side = state_edited(arena, *side, &edit);
}

/* `state`, with the change from `before` to `after`. */
static struct state merged(struct arena *arena, const struct backlog *backlog, struct state state,
                           struct state before, struct state after, struct instant then)
{
    struct backlog change = *backlog;
    change.base = before;
    change.view = after;
    struct edit edit = backlog_pay(arena, &change, state, 1, backlog_time(backlog, then));
    return state_edited(arena, state, &edit);
}

void backlog_credit_change(struct arena *arena, struct backlog *backlog, struct state before,
                           struct state after, struct instant then)
{
    backlog->base = merged(arena, backlog, backlog->base, before, after, then);
}

void backlog_credit_slot(struct arena *arena, struct backlog *backlog, struct slot slot,
                         struct instant then)
{
    if (!slot_free(arena, backlog->base, slot.id, then).is_made)
        backlog_credit_change(arena, backlog, (struct state){0}, slot.state, then);
    /* If the call has taken it again without Valkey, it lapses later, and stays. */
    struct text view = backlog->view.bytes;
    if (view.size && memmem(view.data, view.size, slot.state.bytes.data, slot.state.bytes.size)) {
        struct edit edit = slot_free(arena, backlog->view, slot.id, then);
        backlog->view = state_edited(arena, backlog->view, &edit);
    }
}

void backlog_learn_slot(struct arena *arena, struct backlog *backlog, struct state known,
                        uint64_t id, struct instant now)
{
    struct edit freed = slot_free(arena, known, id, now);
    if (!freed.is_made || slot_free(arena, backlog->base, id, now).is_made)
        return;
    struct state without = state_edited(arena, known, &freed);
    backlog->base = merged(arena, backlog, backlog->base, without, known, now);
    if (!slot_free(arena, backlog->view, id, now).is_made)
        backlog->view = merged(arena, backlog, backlog->view, without, known, now);
}

void backlog_rescale(struct arena *arena, struct backlog *backlog, unsigned replica_count,
                     struct instant now)
{
    if (!backlog->algorithm || backlog->algorithm == &recorded_totals ||
        backlog->replica_count == replica_count)
        return;
    int64_t owed = backlog_owed(arena, backlog, now);
    struct edit edit = backlog_is_amount(backlog)
                           ? (struct edit){0}
                           : backlog_pay(arena, backlog, backlog->base, replica_count, now);
    backlog->view = state_edited(arena, backlog->base, &edit);
    backlog->replica_count = replica_count;
    backlog_credit(arena, backlog, -owed, now);
}
