#include "cli/reports.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "cli/times.h"
#include "command/columns.h"
#include "decide/settlement.h"
#include "limit/algorithm.h"
#include "policy/limit.h"

#include <stdio.h>

static const char *shown(struct arena *arena, ProtobufCBinaryData text)
{
    return printable(arena, from_wire(text));
}

static void print_lines(struct arena *arena, const char *heading, const char *indent,
                        const ProtobufCBinaryData *lines, size_t count)
{
    if (count)
        fputs(heading, stdout);
    for (size_t i = 0; i < count; i++)
        printf("%s%s\n", indent, shown(arena, lines[i]));
}

static void print_status(struct arena *arena, const void *reply)
{
    const Ration__V1__Status *status = reply;
    printf("ration %s is %s, and has been up for %s.\n", shown(arena, status->version),
           status->healthy ? "healthy" : "NOT healthy",
           format_duration(arena, status->now_ms > status->started_at_ms
                                      ? status->now_ms - status->started_at_ms
                                      : 0)
               .data);
    print_lines(arena, "\n", "ALARM: ", status->alarms, status->n_alarms);
    for (struct text rest = from_wire(status->reload_error); rest.size;)
        printf("  %s\n", printable(arena, text_take_until(&rest, '\n')));
    printf("\npolicy       version %s, loaded %s\n", shown(arena, status->policy_version),
           local_time(arena, status->policy_loaded_at_ms, true).data);
    printf("calls        %lu allowed, %lu refused\n", status->allowed, status->refused);
    printf("counters     %lu, in %.1f of %lu MiB\n", status->counters,
           (double)status->counter_bytes / MIB, status->max_counter_bytes / MIB);
    printf("journal      %.1f MiB\n", (double)status->journal_bytes / MIB);
    printf("stored       %lu orgs, %lu holders, %lu keys\n", status->stored_orgs,
           status->stored_holders, status->stored_keys);
    bool is_trimmed = status->allowed_activity_from_ms > status->activity_from_ms;
    if (status->activity_from_ms)
        printf("activity     since %s%s%s\n",
               local_time(arena, status->activity_from_ms, false).data,
               is_trimmed ? "; who was allowed, since " : "",
               is_trimmed ? local_time(arena, status->allowed_activity_from_ms, false).data : "");
    printf("connections  %lu\n", status->connections);
    if (status->has_webhook_backlog_case)
        printf("webhook      %lu events to send\n", status->webhook_backlog);
    if (!status->n_replicas)
        return;
    struct columns columns = {.arena = arena};
    columns_heading(&columns, "REPLICA\tVERSION\tPOLICY");
    for (size_t i = 0; i < status->n_replicas; i++) {
        columns_text(&columns, from_wire(status->replicas[i]->name));
        columns_text(&columns, from_wire(status->replicas[i]->version));
        columns_text(&columns, from_wire(status->replicas[i]->policy_version));
        columns_end_row(&columns);
    }
    putchar('\n');
    columns_print(&columns);
}

static enum exit_code judge_status(const void *reply)
{
    return ((const Ration__V1__Status *)reply)->healthy ? EXIT_OK : EXIT_FAILED;
}

static void print_verdict(struct arena *arena, const Decision *decision)
{
    const ProtobufCEnumValue *outcome = protobuf_c_enum_descriptor_get_value(
        &ration__v1__decision__outcome__descriptor, (int)decision->outcome);
    printf("%s (%u)%s%s", outcome ? outcome->name : "UNKNOWN", decision->status,
           decision->reason.len ? ": " : "", shown(arena, decision->reason));
    if (decision->retry_after_ms)
        printf("; it would pass in %s", format_duration(arena, decision->retry_after_ms).data);
    puts(decision->degraded ? " (degraded: Valkey is away, so this is the replica's estimate)"
                            : "");
}

static struct text state_note(const LimitState *state)
{
    return text_of(state->exceeded ? (state->shadow ? "would refuse (shadow)" : "refuses")
                   : state->shadow ? "shadow"
                                   : "");
}

static void print_decision(struct arena *arena, const void *reply)
{
    const Decision *decision = reply;
    print_verdict(arena, decision);
    if (decision->receipt.len)
        printf("Receipt: %s\n", shown(arena, decision->receipt));
    if (!decision->n_limits)
        return;
    struct columns columns = {.arena = arena};
    columns_heading(&columns, "LIMIT\tLEFT\tOF\tRESET\tPLAN\tNOTE");
    for (size_t i = 0; i < decision->n_limits; i++) {
        const LimitState *state = decision->limits[i];
        columns_text(&columns, from_wire(state->name));
        columns_number(&columns, state->remaining);
        columns_number(&columns, state->limit);
        columns_text(&columns, format_duration(arena, state->reset_ms));
        columns_text(&columns, from_wire(state->plan));
        columns_text(&columns, state_note(state));
        columns_end_row(&columns);
    }
    putchar('\n');
    columns_print(&columns);
}

static enum exit_code judge_decision(const void *reply)
{
    return reply && ((const Decision *)reply)->outcome == OUTCOME(ALLOWED) ? EXIT_OK : EXIT_REFUSED;
}

static void print_settled(struct arena *arena, const void *reply)
{
    (void)arena;
    Ration__V1__Settled__Result result = ((const Settled *)reply)->result;
    puts(result == SETTLED_AS(SETTLED) ? "Settled."
         : result == SETTLED_AS(ALREADY_SETTLED)
             ? "Nothing changed: it was settled already."
             : "Nothing changed: this receipt has lapsed, or was never given out.");
}

static void print_left_open(struct arena *arena, const void *reply)
{
    if (((const Settled *)reply)->result == SETTLED_AS(SETTLED))
        puts("Done. The receipt stays open.");
    else
        print_settled(arena, reply);
}

static enum exit_code judge_settled(const void *reply)
{
    return ((const Settled *)reply)->result == SETTLED_AS(UNKNOWN_RECEIPT) ? EXIT_NOT_FOUND
                                                                           : EXIT_OK;
}

/* Of the limits that are billed. */
static void print_periods(struct arena *arena, Budget *const *budgets, size_t count)
{
    struct columns columns = {.arena = arena};
    columns_heading(
        &columns,
        "LIMIT\tCOUNTER\tPERIOD FROM\tUNTIL\tINCLUDED\tTOTAL\tOVERAGE\tPREPAID\tPAST THE QUOTA");
    size_t heading_count = columns.count;
    for (size_t i = 0; i < count; i++) {
        const Budget *budget = budgets[i];
        if (!budget->recorded &&
            !(budget->state &&
              (budget->overage.len || budget->to_ms - budget->from_ms >= 28 * DAY_MS)))
            continue;
        UsageRow row = budget->recorded ? *budget->recorded
                                        : (UsageRow){.from_ms = budget->from_ms,
                                                     .to_ms = budget->to_ms,
                                                     .used = budget->used,
                                                     .included = budget->state->limit};
        if (!budget->recorded && text_is(from_wire(budget->overage), OVERAGE_ALLOW))
            row.overage = row.used - MIN(row.used, row.included);
        columns_text(&columns, from_wire(budget->limit));
        columns_text(&columns, from_wire(budget->counter));
        columns_text(&columns, local_time(arena, row.from_ms, false));
        columns_text(&columns, local_time(arena, row.to_ms, false));
        columns_text(&columns, row.unlimited ? TEXT("unlimited")
                                             : text_of(arena_printf(arena, "%lu", row.included)));
        columns_number(&columns, row.used);
        columns_number(&columns, row.overage);
        columns_text(&columns, budget->recorded ? text_of(arena_printf(arena, "%lu", row.prepaid))
                                                : TEXT(""));
        columns_text(&columns, row.unlimited ? TEXT("")
                                             : text_or(from_wire(budget->overage), TEXT("refuse")));
        columns_end_row(&columns);
    }
    if (columns.count == heading_count)
        return;
    putchar('\n');
    columns_print(&columns);
}

static void print_budgets(struct arena *arena, Budget *const *budgets, size_t count,
                          bool is_for_call)
{
    struct columns columns = {.arena = arena};
    columns_heading(
        &columns,
        is_for_call
            ? "LIMIT\tCOUNTER\tUSED\tLEFT\tRESET\tRATE\tNUMBERS FROM\tPLAN\tCOST\tROUTE\tNOTE"
            : "LIMIT\tCOUNTER\tUSED\tLEFT\tRESET\tRATE\tNUMBERS FROM\tPLAN");
    size_t heading_count = columns.count;
    for (size_t i = 0; i < count; i++) {
        const Budget *budget = budgets[i];
        if (!budget->state)
            continue;
        bool is_balance = budget->has_balance_case;
        bool is_bucket = text_is(from_wire(budget->algorithm), token_bucket.name);
        columns_text(&columns, from_wire(budget->limit));
        columns_text(&columns, from_wire(budget->counter));
        columns_number(&columns, budget->used);
        columns_number(&columns, budget->state->remaining);
        columns_text(&columns, is_balance || text_is(from_wire(budget->algorithm), concurrency.name)
                                   ? TEXT("")
                                   : format_duration(arena, budget->state->reset_ms));
        columns_text(&columns, is_bucket    ? text_of(arena_printf(arena, "%s, burst %lu",
                                                                   shown(arena, budget->rate),
                                                                   budget->state->limit))
                               : is_balance ? TEXT("prepaid")
                                            : from_wire(budget->rate));
        columns_text(&columns, from_wire(budget->source));
        columns_text(&columns, from_wire(budget->plan));
        if (is_for_call) {
            columns_number(&columns, budget->cost);
            columns_text(&columns, from_wire(budget->route));
            columns_text(&columns, state_note(budget->state));
        }
        columns_end_row(&columns);
    }
    if (columns.count > heading_count)
        columns_print(&columns);
    else if (is_for_call || !count)
        puts(is_for_call ? "It meets no limit." : "No limit has a counter of this caller's own.");
    print_periods(arena, budgets, count);
    for (size_t i = 0; i < count; i++) {
        if (budgets[i]->has_balance_case)
            printf("\nThe balance of %s for %s is %ld %s.\n", shown(arena, budgets[i]->limit),
                   shown(arena, budgets[i]->counter), budgets[i]->balance,
                   shown(arena, budgets[i]->unit));
        if (budgets[i]->banned_until_ms)
            printf("\nThe limit %s has banned %s until %s.\n", shown(arena, budgets[i]->limit),
                   shown(arena, budgets[i]->counter),
                   local_time(arena, budgets[i]->banned_until_ms, true).data);
    }
    for (size_t i = 0; i < count; i++)
        if (budgets[i]->shared_by.len)
            printf("\nMemory is short, so this has no counter of its own for %s. That budget is "
                   "shared by %s.\n",
                   shown(arena, budgets[i]->limit), shown(arena, budgets[i]->shared_by));
}

static void print_explanation(struct arena *arena, const void *reply)
{
    const Ration__V1__Explanation *explanation = reply;
    printf("Caller: %s\n", shown(arena, explanation->caller));
    if (explanation->decision)
        print_verdict(arena, explanation->decision);
    if (explanation->decision && explanation->decision->outcome == OUTCOME(SUBSCRIPTION_REQUIRED))
        puts("If the gateway gives them in its calls, pass --plan and --subscription.");
    putchar('\n');
    print_budgets(arena, explanation->limits, explanation->n_limits, true);
    const char *heading = "\nNot met:\n";
    for (size_t i = 0; i < explanation->n_limits; i++) {
        const Budget *budget = explanation->limits[i];
        if (budget->state)
            continue;
        printf("%s  %s: %s", heading, shown(arena, budget->limit), shown(arena, budget->skipped));
        if (budget->source.len)
            printf(" (%s, from %s)", shown(arena, budget->rate), shown(arena, budget->source));
        putchar('\n');
        heading = "";
    }
}

static enum exit_code judge_explanation(const void *reply)
{
    return judge_decision(((const Ration__V1__Explanation *)reply)->decision);
}

static void print_usage(struct arena *arena, const void *reply)
{
    const Ration__V1__Usage *usage = reply;
    print_budgets(arena, usage->budgets, usage->n_budgets, false);
    print_lines(arena, "\n", "Note: ", usage->notes, usage->n_notes);
}

static void print_reset(struct arena *arena, const void *reply)
{
    const Ration__V1__Usage *usage = reply;
    bool was_used = false, is_shared = false;
    for (size_t i = 0; i < usage->n_budgets; i++) {
        was_used |= (usage->budgets[i]->used && !usage->budgets[i]->shared_by.len) ||
                    usage->budgets[i]->banned_until_ms;
        is_shared |= usage->budgets[i]->shared_by.len > 0;
    }
    if (usage->removed_counters)
        printf("Removed %lu counters, and so made their budgets whole.\n", usage->removed_counters);
    if (was_used)
        puts("These budgets are whole again; shared ones need --org or --ip. They stood at:\n");
    else if (usage->removed_counters)
        return;
    else
        puts(is_shared || !usage->n_budgets
                 ? "Nothing changed.\n"
                 : "Nothing changed. This caller had used nothing; is its name right?\n");
    print_usage(arena, reply);
}

static enum exit_code judge_reset(const void *reply)
{
    const Ration__V1__Usage *usage = reply;
    return usage->n_budgets || usage->removed_counters ? EXIT_OK : EXIT_NOT_FOUND;
}

static void print_rows(struct arena *arena, ActivityRow *const *rows, size_t count,
                       const char *time_heading, bool with_seconds)
{
    struct columns columns = {.arena = arena};
    columns_heading(
        &columns,
        arena_printf(arena, "%s\tCALLER\tKEY\tALLOWED\tREFUSED\tBY\tREQUEST ID", time_heading));
    bool has_others = false;
    for (size_t i = 0; i < count; i++) {
        const ActivityRow *row = rows[i];
        has_others |= row->others != 0;
        columns_text(&columns, row->at_ms ? local_time(arena, row->at_ms, with_seconds) : TEXT(""));
        columns_text(&columns, row->others
                                   ? TEXT("(others, summed)")
                                   : text_or(from_wire(row->holder.len ? row->holder : row->ip),
                                             TEXT("(all)")));
        columns_text(&columns, from_wire(row->key_id));
        columns_number(&columns, row->allowed);
        columns_number(&columns, row->refused);
        columns_text(&columns, row->cause.len
                                   ? text_of(arena_printf(arena, "%s (%u)",
                                                          shown(arena, row->cause), row->status))
                                   : TEXT(""));
        columns_text(&columns, from_wire(row->request_id));
        columns_end_row(&columns);
    }
    columns_print(&columns);
    if (has_others)
        puts("\nSome minutes had too many callers to count each; a caller's calls may be among the "
             "others.");
}

static void print_members(struct arena *arena, const Ration__V1__Activity *activity)
{
    struct columns columns = {.arena = arena};
    columns_heading(&columns, "HOLDER\tALLOWED\tREFUSED\tSPENT OF THE ORG'S BUDGETS");
    for (size_t i = 0; i < activity->n_members; i++) {
        const Ration__V1__Member *member = activity->members[i];
        struct buffer spent = {.arena = arena};
        for (size_t j = 0; j < member->n_spent; j++)
            buffer_printf(&spent, "%s%.*s %ld", j ? ", " : "",
                          TEXT_ARG(from_wire(member->spent[j]->key)), member->spent[j]->value);
        columns_text(&columns, from_wire(member->holder));
        columns_number(&columns, member->allowed);
        columns_number(&columns, member->refused);
        columns_text(&columns, buffer_text(&spent));
        columns_end_row(&columns);
    }
    putchar('\n');
    columns_print(&columns);
}

static void print_activity(struct arena *arena, const void *reply)
{
    const Ration__V1__Activity *activity = reply;
    if (activity->n_rows)
        print_rows(arena, activity->rows, activity->n_rows, "MINUTE", false);
    else
        puts("No calls in this time; --since looks further back.");
    if (activity->truncated)
        puts("\nThere are later rows; narrow the time with --since.");
    if (activity->n_members)
        print_members(arena, activity);
}

static void print_refusal(struct arena *arena, const void *reply)
{
    const Ration__V1__Activity *activity = reply;
    if (activity->n_rows)
        print_rows(arena, activity->rows, activity->n_rows, "TIME", true);
    else
        puts("No refusal with this request id was kept. Try the caller's activity at that time.");
}

static enum exit_code judge_refusal(const void *reply)
{
    return ((const Ration__V1__Activity *)reply)->n_rows ? EXIT_OK : EXIT_NOT_FOUND;
}

static void print_top(struct arena *arena, const void *reply)
{
    const Ration__V1__Top *top = reply;
    if (top->n_callers)
        print_rows(arena, top->callers, top->n_callers, "LAST REFUSED", false);
    else
        puts("Nobody was refused in this time; --since looks further back.");
}

static void print_diff(struct arena *arena, const void *reply)
{
    const Ration__V1__PolicyDiff *diff = reply;
    puts(diff->n_orphans   ? "The server would refuse this policy."
         : diff->n_changes ? "The server would load this policy."
                           : "Nothing would change.");
    print_lines(arena, "\nChanges:\n", "  ", diff->changes, diff->n_changes);
    print_lines(arena, "\nCounters that would start afresh:\n", "  ", diff->fresh_counters,
                diff->n_fresh_counters);
    print_lines(arena, "\nStored records and balances that would be orphaned:\n", "  ",
                diff->orphans, diff->n_orphans);
    print_lines(arena, "\nRecorded totals that would be orphaned:\n", "  ", diff->orphaned_totals,
                diff->n_orphaned_totals);
    print_lines(arena, "\nValues that stored ones would hide:\n", "  ", diff->hidden,
                diff->n_hidden);
}

static enum exit_code judge_diff(const void *reply)
{
    return ((const Ration__V1__PolicyDiff *)reply)->n_orphans ? EXIT_FAILED : EXIT_OK;
}

const struct presenter status_report = {&DESCRIPTOR_OF(status), print_status, judge_status};
const struct presenter decision_report = {&DESCRIPTOR_OF(decision), print_decision, judge_decision};
const struct presenter explanation_report = {&DESCRIPTOR_OF(explanation), print_explanation,
                                             judge_explanation};
const struct presenter usage_report = {&DESCRIPTOR_OF(usage), print_usage, NULL};
const struct presenter reset_report = {&DESCRIPTOR_OF(usage), print_reset, judge_reset};
const struct presenter activity_report = {&DESCRIPTOR_OF(activity), print_activity, NULL};
const struct presenter refusal_report = {&DESCRIPTOR_OF(activity), print_refusal, judge_refusal};
const struct presenter top_report = {&DESCRIPTOR_OF(top), print_top, NULL};
const struct presenter diff_report = {&DESCRIPTOR_OF(policy_diff), print_diff, judge_diff};
const struct presenter settled_report = {&DESCRIPTOR_OF(settled), print_settled, judge_settled};
const struct presenter left_open_report = {&DESCRIPTOR_OF(settled), print_left_open, judge_settled};
