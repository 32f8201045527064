#include "admin/budgets.h"

#include "admin/explanation.h"
#include "archive/report.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "decide/apply.h"
#include "decide/cells.h"
#include "decide/match.h"
#include "decide/subject.h"
#include "store/counters.h"

typedef Ration__V1__Usage Usage;

struct reading {
    struct transaction transaction;
    struct budget_survey *survey;
    struct match match;
    struct cell cells[MAX_CELLS_PER_MATCH + MAX_METER_CELLS];
    UsageRow *recorded;
};

static void tell_reset(const struct budget_survey *survey, const struct posting *posting,
                       Event *event, const struct cell *about, const char *field, uint64_t before)
{
    const struct caller *caller = &survey->decision->caller;
    event->type = to_wire(TEXT("budget.reset"));
    event->at_ms = posting->now.wall_ms;
    event->actor = to_wire(survey->actor);
    if (survey->scope != SCOPE_OPEN) {
        event->holder = to_wire(survey->scope == SCOPE_HOLDER ? caller->holder : TEXT(""));
        event->org = to_wire(caller->org);
    }
    PAIR_ADD(posting->arena, event, before, DESCRIPTOR_OF(event__before_entry), text_of(field),
             text_of(arena_printf(posting->arena, "%lu", before)));
    PAIR_ADD(posting->arena, event, after, DESCRIPTOR_OF(event__after_entry), text_of(field),
             TEXT("0"));
    posting_add_event(posting, about, event);
}

static void reset_counter(struct reading *reading, struct instant now)
{
    struct match *match = &reading->match;
    struct posting posting = {&reading->transaction, reading->survey->decision->arena, .now = now};
    struct cell *ban = match->meter->ban;
    /* The budget that callers share when memory is short is not this one's to reset. */
    match->cell->edit.is_made = !match->sharing && !match->inherits;
    if (ban)
        ban->edit.is_made = ban->state.bytes.size;
    bool was_used = match->cell->edit.is_made && match->budget.used;
    if (!was_used && !match->meter->ban_left_ms)
        return;
    Event *event = meter_new_event(&posting, match, "");
    if (match->meter->ban_left_ms)
        PAIR_ADD(posting.arena, event, before, DESCRIPTOR_OF(event__before_entry), TEXT("banned"),
                 TEXT("true"));
    tell_reset(reading->survey, &posting, event, was_used ? match->cell : ban, "used",
               match->budget.used);
}

static void read_total(struct reading *reading, struct instant now)
{
    const struct decision *decision = reading->survey->decision;
    const struct match *match = &reading->match;
    struct totals totals = totals_read(decision->arena, match->meter->totals->state);
    struct total *total = totals_running(&totals, &match->rate, now.wall_ms, false);
    /* A new window gets its total with its first call, but the one before it ends now. */
    totals.count -= total->is_new && total == &totals.items[totals.count - 1];
    if (reading->survey->follows_anchor && totals.count &&
        (!total->is_new || total == &totals.items[totals.count]))
        match->meter->totals->edit = totals_write(decision->arena, &totals);
    /* A smaller quota that no call has met yet, as after a lapse, makes no overage. */
    if (match->rate.is_unlimited || total->used - total->prepaid <= (int64_t)match->rate.count ||
        (!total->is_unlimited && total->included < match->rate.count)) {
        total->included = match->rate.count;
        total->is_unlimited = match->rate.is_unlimited;
    }
    reading->recorded =
        report_total(&(struct report){.arena = decision->arena, .policy = decision->policy},
                     meter_subject(match), total);
}

static void read_counter(struct transaction *transaction, struct instant now)
{
    struct reading *reading = CONTAINER_OF(transaction, struct reading, transaction);
    struct budget_survey *survey = reading->survey;
    struct match *match = &reading->match;
    survey->decision->now = now;
    if (match->meter->totals)
        read_total(reading, now);
    if (match->rate.is_unlimited)
        return;
    match_judge(survey->decision, match);
    match_report(match);
    match->state.reset_ms = MAX(match->budget.reset_ms, match->meter->ban_left_ms);
    if (!survey->follows_anchor)
        match->cell->edit = (struct edit){0};
    if (survey->resets)
        reset_counter(reading, now);
}

/* With a `row`, it is for that one's counter, whichever values the call has. */
static void add_budget(struct budget_survey *survey, Usage *usage, const struct match *match,
                       const LedgerRow *row)
{
    struct decision *decision = survey->decision;
    struct reading *reading = ARENA_NEW(decision->arena, struct reading, 1);
    *reading =
        (struct reading){{reading->cells, .apply = read_counter, .needs_certainty = survey->resets},
                         survey,
                         .match = *match};
    meter_attach(decision, &reading->match);
    if (!reading->match.meter)
        *(reading->match.meter = ARENA_NEW(decision->arena, struct meter, 1)) =
            (struct meter){.decision = decision};
    if (row) {
        struct counter_key key =
            counter_key_companion((const struct counter_key *)row->key.data, COMPANION_TOTALS);
        reading->match.meter->subject = from_wire(row->subject);
        reading->transaction.count =
            match_make_cells_at(decision, &reading->match, &key, reading->cells);
    } else {
        reading->transaction.count = match_make_cells(decision, &reading->match, reading->cells);
    }
    store_submit(decision->decider->session, &reading->transaction);
    store_flush(decision->decider->session);
    if (reading->transaction.doubt.cause)
        survey->doubt = reading->transaction.doubt.cause;
    if (reading->transaction.failure) {
        survey->failure = reading->transaction.failure;
        return;
    }
    Budget *budget = *ARENA_PUSH(decision->arena, usage->budgets, usage->n_budgets) =
        explain_match(decision, &reading->match);
    budget->recorded = reading->recorded;
}

/* Each counter of the caller's that has a total in the running window. False if there is none. */
static bool add_recorded_budgets(struct budget_survey *survey, Usage *usage,
                                 const struct match *match)
{
    const struct decision *decision = survey->decision;
    const struct caller *caller = &decision->caller;
    const struct limit *limit = match->limit;
    struct text org = limit_counts_by(limit, PER_ORG) ? caller->org : TEXT("");
    struct ledger_query query = {
        limit->stored_name, limit->scope == SCOPE_HOLDER || !org.size ? caller->holder : TEXT(""),
        org, decision->now.wall_ms, .most = MAX_SURVEYED_KEYS};
    struct ledger_rows rows = {0};
    struct map seen = {.arena = decision->arena};
    uint64_t window_start_ms =
        decision->now.wall_ms - MIN(decision->now.wall_ms, 2 * match->rate.period_ms);
    ledger_find_totals(survey->archive, decision->arena, &query, &rows);
    for (size_t i = rows.count; i-- > 0;) {
        struct text *subject = ARENA_NEW(decision->arena, struct text, 1);
        *subject = from_wire(rows.items[i]->subject);
        if (rows.items[i]->opened_ms && rows.items[i]->from_ms >= window_start_ms &&
            !map_put(&seen, subject))
            continue;
        rows.items[i] = NULL;
    }
    for (size_t i = 0; i < rows.count; i++)
        if (rows.items[i])
            add_budget(survey, usage, match, rows.items[i]);
    if (query.position.size)
        STRING_ADD(decision->arena, usage, notes,
                   arena_printf(decision->arena,
                                "%s may have more counters; `ration report` lists them all",
                                limit->name.data));
    return seen.count;
}

/* Counters are named by a hash, so one can be found only from all of its values. */
static const char *missing_value(const struct decision *decision, const struct match *match)
{
    for (size_t i = 0; i < match->limit->part_count; i++) {
        const struct part *part = &match->limit->parts[i];
        if (part->kind == PER_IP && !decision->caller.has_ip)
            return "an ip";
        if (part->kind == PER_PATH && !match->hit)
            return "a path";
        if (part->kind == PER_HOST && !decision->call->host.len)
            return "a host";
        if (part->kind == PER_ATTRIBUTE && !match_part_value(decision, match, part).size)
            return arena_printf(decision->arena, "the attribute %.*s", TEXT_ARG(part->name));
    }
    return NULL;
}

static bool is_callers(const struct budget_survey *survey, const struct limit *limit)
{
    if (survey->only_limit.size && !text_equal(survey->only_limit, limit->name))
        return false;
    if (survey->follows_anchor)
        return limit->is_anchored && (survey->scope == SCOPE_HOLDER || limit->scope == SCOPE_ORG);
    /* Whoever names such a limit means the one counter that the call's values lead to. */
    if (survey->only_limit.size && limit->scope == SCOPE_OPEN)
        return true;
    if (survey->scope == SCOPE_OPEN)
        return survey->only_limit.size
                   ? limit->scope == SCOPE_SHARED
                   : limit->scope == SCOPE_OPEN && limit_counts_by(limit, PER_IP);
    if (survey->resets)
        return limit->scope == survey->scope &&
               (!survey->names_key || limit_counts_by(limit, PER_KEY));
    if (survey->scope == SCOPE_ORG)
        return limit->scope == SCOPE_ORG;
    return !limit->callers || limit->callers & 1U << CALLER_AUTHENTICATED;
}

static void survey_limit(struct budget_survey *survey, Usage *usage, const struct limit *limit)
{
    struct decision *decision = survey->decision;
    struct match match = {.limit = limit};
    match_try(decision, limit, &match);
    match.cost = 0;
    match_find_numbers(decision, &match);
    const char *missing = missing_value(decision, &match);
    bool lists_keys = limit_counts_by(limit, PER_KEY);
    bool is_recorded = limit->is_recorded && !(survey->resets && match.rate.is_unlimited);
    if (survey->resets && limit->algorithm == &prepaid) {
        if (survey->only_limit.size)
            STRING_ADD(decision->arena, usage, notes,
                       "a balance is never reset; `ration grant` changes it");
        return;
    }
    if (missing && is_recorded && add_recorded_budgets(survey, usage, &match))
        return;
    if (survey->purge && limit->has_open_part && (missing || (lists_keys && !survey->names_key))) {
        survey->purge->limits[limit_tag(limit)] = true;
        if (missing)
            return;
    }
    if ((match.rate.is_unlimited && !is_recorded) || missing) {
        STRING_ADD(decision->arena, usage, notes,
                   match.rate.is_unlimited
                       ? arena_printf(decision->arena, "%s is unlimited", limit->name.data)
                       : arena_printf(decision->arena, "to find the counter of %s, give %s",
                                      limit->name.data, missing));
        return;
    }
    bool lists_routes = limit_counts_by(limit, PER_ROUTE) && !match.hit;
    for (size_t route = 0; route < (lists_routes ? limit->route_count : 1); route++) {
        if (lists_routes) {
            struct route_hit *hit = ARENA_NEW(decision->arena, struct route_hit, 1);
            hit->route = limit->routes[route];
            match.hit = hit;
        }
        for (size_t key = 0; key < (lists_keys ? survey->key_count : 1); key++) {
            decision->caller.key_id = survey->key_ids[key];
            add_budget(survey, usage, &match, NULL);
        }
    }
}

Usage *budgets_survey(struct budget_survey *survey)
{
    const struct policy *policy = survey->decision->policy;
    Usage *usage = message_new(survey->decision->arena, &DESCRIPTOR_OF(usage));
    for (size_t i = 0; i < policy->limit_count; i++)
        if (is_callers(survey, &policy->limits[i]))
            survey_limit(survey, usage, &policy->limits[i]);
    if (survey->doubt)
        STRING_ADD(survey->decision->arena, usage, notes,
                   arena_printf(survey->decision->arena,
                                "%s, so these are this replica's estimates", survey->doubt));
    return usage;
}

struct purge_note {
    struct transaction transaction;
    struct cell cell; /* none that exists */
    struct budget_survey *survey;
    uint64_t count;
};

static void note_purge(struct transaction *transaction, struct instant now)
{
    struct purge_note *note = CONTAINER_OF(transaction, struct purge_note, transaction);
    struct posting posting = {transaction, note->survey->decision->arena, .now = now};
    Event *event = message_new(posting.arena, &DESCRIPTOR_OF(event));
    event->limit = to_wire(note->survey->only_limit);
    note->cell.edit.is_made = true;
    tell_reset(note->survey, &posting, event, &note->cell, "counters", note->count);
}

void budgets_note_purge(struct budget_survey *survey, uint64_t count)
{
    struct purge_note note = {
        {&note.cell, 1, .apply = note_purge},
        {counter_key_beside(&(struct counter_key){{0}}), .label = {.class = COUNTER_SHARED}},
        survey,
        count};
    store_submit(survey->decision->decider->session, &note.transaction);
    store_flush(survey->decision->decider->session);
}
