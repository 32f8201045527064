/* ration grant and report. */
#include "cli/reports.h"
#include "cli/times.h"
#include "command/columns.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/log.h"
#include "base/memory.h"
#include "policy/rate_text.h"

#include <stdio.h>

static const struct flag account_flags[] = {
    {"holder", "NAME", "the holder", false},
    {"org", "NAME", "the org", false},
    {0},
};
static const struct flag grant_flags[] = {
    {"limit", "NAME", "the prepaid limit, which may also be the first word", false},
    {"amount", "N", "what to add or, if negative, to take; it may also be the second word", false},
    {"id", "ID", "such as the invoice's; it applies once for this account (required)", false},
    {0},
};
static const struct flag report_flags[] = {
    {"since", "TIME", "only windows that end after this, such as 2027-01-01 or 90d", false},
    {"until", "TIME", "only windows that start before this", false},
    {"ended", NULL, "only totals that never change again", false},
    {"csv", NULL, "print CSV", false},
    {0},
};

static void print_granted(struct arena *arena, const void *reply)
{
    (void)arena;
    const Ration__V1__Granted *granted = reply;
    printf("%s The balance is %ld.\n",
           granted->repeated ? "Nothing changed: this id was granted already." : "Granted.",
           granted->balance);
    if (granted->unknown_account)
        log_warning("no record has this name; if it is misspelt, take the grant back with a "
                    "negative --amount");
}

static enum exit_code run_grant(const struct arguments *arguments)
{
    Credit credit = RATION__V1__CREDIT__INIT;
    credit.holder = flag_wire(arguments, "holder");
    credit.org = flag_wire(arguments, "org");
    credit.id = flag_wire(arguments, "id");
    credit.limit = arguments->operand_count ? to_wire(text_of(arguments->operands[0]))
                                            : flag_wire(arguments, "limit");
    struct text text = text_of(arguments->operand_count > 1 ? arguments->operands[1]
                                                            : flag_value(arguments, "amount", ""));
    bool takes = text_take_prefix(&text, "-");
    uint64_t amount;
    if (!credit.limit.len || !credit.id.len || !credit.holder.len == !credit.org.len ||
        amount_parse(text, &amount))
        return usage_error(arguments,
                           "it needs a limit, a whole amount, --id, and --holder or --org");
    credit.amount = takes ? -(int64_t)amount : (int64_t)amount;
    return remote_run(arguments, "Grant", &credit,
                      &(struct presenter){&DESCRIPTOR_OF(granted), print_granted, NULL});
}

struct report {
    enum {
        AS_TABLE,
        AS_JSON,
        AS_CSV,
    } form;
    struct columns columns;
    struct text *names; /* of the `per` values that have columns in CSV */
    size_t name_count;
    size_t row_count;
    struct buffer out;
};

static struct text per_value(const UsageRow *row, struct text name)
{
    for (size_t i = 0; i < row->n_per; i++)
        if (text_equal(from_wire(row->per[i]->key), name))
            return from_wire(row->per[i]->value);
    return TEXT("");
}

static bool has_column(const struct report *report, struct text name)
{
    for (size_t i = 0; i < report->name_count; i++)
        if (text_equal(report->names[i], name))
            return true;
    return false;
}

/* Those of the values that have no column. */
static struct text describe_per(struct arena *arena, const struct report *report,
                                const UsageRow *row)
{
    struct buffer out = {.arena = arena};
    for (size_t i = 0; i < row->n_per; i++)
        if (!has_column(report, from_wire(row->per[i]->key)))
            buffer_printf(&out, "%s%.*s %.*s", out.size ? ", " : "",
                          TEXT_ARG(from_wire(row->per[i]->key)),
                          TEXT_ARG(from_wire(row->per[i]->value)));
    return buffer_text(&out);
}

/* `first` may be NULL. A later row has other values only if the limit's `per` has changed. */
static void write_csv_header(struct report *report, const UsageRow *first)
{
    struct arena *arena = report->columns.arena;
    *ARENA_PUSH(arena, report->names, report->name_count) = TEXT("holder");
    *ARENA_PUSH(arena, report->names, report->name_count) = TEXT("org");
    buffer_add_string(&report->out, "limit,holder,org");
    for (size_t i = 0; first && i < first->n_per; i++) {
        struct text name = from_wire(first->per[i]->key);
        if (has_column(report, name))
            continue;
        *ARENA_PUSH(arena, report->names, report->name_count) = arena_copy(arena, name);
        buffer_add_char(&report->out, ',');
        escape_csv(&report->out, name);
    }
    buffer_add_string(&report->out, ",from,to,used,prepaid,included,overage,ended,other\n");
}

static void write_csv_row(struct report *report, struct arena *arena, const UsageRow *row)
{
    struct buffer *out = &report->out;
    if (!report->name_count)
        write_csv_header(report, row);
    escape_csv(out, from_wire(row->limit));
    for (size_t i = 0; i < report->name_count; i++) {
        buffer_add_char(out, ',');
        escape_csv(out, per_value(row, report->names[i]));
    }
    buffer_printf(out, ",%s,%s,%lu,%lu,", timestamp_format(arena, row->from_ms).data,
                  timestamp_format(arena, row->to_ms).data, row->used, row->prepaid);
    if (!row->unlimited)
        buffer_add_number(out, row->included);
    buffer_printf(out, ",%lu,%s,", row->overage, row->ended ? "true" : "false");
    escape_csv(out, describe_per(arena, report, row));
    buffer_add_char(out, '\n');
}

static void add_table_row(struct report *report, struct arena *arena, const UsageRow *row)
{
    struct columns *columns = &report->columns;
    columns_text(columns, describe_per(arena, report, row));
    columns_text(columns, timestamp_format(arena, row->from_ms));
    columns_text(columns, timestamp_format(arena, row->to_ms));
    columns_number(columns, row->used);
    columns_number(columns, row->prepaid);
    columns_text(columns, row->unlimited ? TEXT("unlimited")
                                         : text_of(arena_printf(arena, "%lu", row->included)));
    columns_number(columns, row->overage);
    columns_text(columns, row->ended ? TEXT("yes") : TEXT("no"));
    columns_end_row(columns);
}

static void flush(struct report *report)
{
    if (report->out.size)
        fwrite(report->out.data, 1, report->out.size, stdout);
    report->out.size = 0;
}

static void add_page(struct report *report, struct arena *arena, const Ration__V1__UsagePage *page,
                     bool only_ended)
{
    for (size_t i = 0; i < page->n_rows; i++) {
        if (only_ended && !page->rows[i]->ended)
            continue;
        report->row_count++;
        if (report->form == AS_JSON)
            print_json(page->rows[i]);
        else
            (report->form == AS_CSV ? write_csv_row : add_table_row)(report, arena, page->rows[i]);
    }
    flush(report);
}

static void finish(struct report *report)
{
    if (report->form == AS_CSV && !report->row_count)
        write_csv_header(report, NULL);
    else if (report->form == AS_TABLE && report->row_count)
        columns_print(&report->columns);
    else if (report->form == AS_TABLE)
        puts("Nothing is recorded for this limit, account and time.");
    flush(report);
}

static enum exit_code run_report(const struct arguments *arguments)
{
    Ration__V1__UsageQuery query = RATION__V1__USAGE_QUERY__INIT;
    query.limit = to_wire(text_of(arguments->operands[0]));
    query.holder = flag_wire(arguments, "holder");
    query.org = flag_wire(arguments, "org");
    query.page_size = MAX_PAGE_SIZE;
    bool is_csv = flag_value(arguments, "csv", NULL), is_json = flag_value(arguments, "json", NULL);
    if (is_csv && is_json)
        return usage_error(arguments, "give --csv or --json, not both");
    if (!flag_time(arguments, "since", &query.from_ms) ||
        !flag_time(arguments, "until", &query.to_ms))
        return EXIT_USAGE;
    struct report report = {is_csv    ? AS_CSV
                            : is_json ? AS_JSON
                                      : AS_TABLE,
                            .columns = {.arena = arguments->arena}};
    columns_heading(&report.columns, "COUNTER\tFROM\tTO\tUSED\tPREPAID\tINCLUDED\tOVERAGE\tENDED");
    struct remote remote;
    for (bool has_more = remote_open(&remote, arguments, NULL); has_more;) {
        struct arena arena = {0};
        const Ration__V1__UsagePage *page =
            remote_call(&remote, &arena, "ListUsage", &query, &DESCRIPTOR_OF(usage_page));
        has_more = page && page->next_page_token.len;
        if (page)
            add_page(&report, &arena, page, flag_value(arguments, "ended", NULL));
        if (has_more)
            query.page_token =
                to_wire(arena_copy(arguments->arena, from_wire(page->next_page_token)));
        arena_free(&arena);
    }
    if (!remote.code)
        finish(&report);
    buffer_free(&report.out);
    return remote_close(&remote);
}

const struct command billing_commands[] = {
    {"grant",
     "[LIMIT [AMOUNT]]",
     0,
     2,
     "Add to a prepaid balance, or take from it",
     "Examples:\n  ration grant wallet 500000 --org acme --id invoice-1042\n  ration grant wallet "
     "--amount=-1000 --org acme --id correction-7",
     {account_flags, grant_flags, remote_flags},
     run_grant},
    {"report",
     "LIMIT",
     1,
     1,
     "List a recorded limit's totals, for invoices",
     "A row is one counter in one window. Its overage is what went past the quota "
     "and no balance paid.\nWith --json, one a line.\n\n"
     "Example:\n  ration report tokens --since 2027-01-01 --ended --csv",
     {account_flags, report_flags, remote_flags},
     run_report},
    {0},
};
