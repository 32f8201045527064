/* ration holder and org. */
#include "cli/remote.h"
#include "cli/times.h"
#include "command/columns.h"

#include "base/bounds.h"
#include "policy/account.h"
#include "policy/rate_text.h"
#include "wire/field.h"

#include <stdio.h>

static const struct flag set_flags[] = {
    {"plan", "NAME", "a plan of the policy", false},
    {"subscription", "STATUS", "such as active or canceled", false},
    {"paid-until", "TIME", "a date, or an RFC 3339 time", false},
    {"billing-anchor", "TIME", "when its billing periods start; likewise", false},
    {"disabled", NULL, "refuse every call with 403", false},
    {"enabled", NULL, "undo that, also over the policy file", false},
    {"limit", "NAME=RATE", "override a limit, with a rate or 'N concurrent'; may be repeated",
     false},
    {"overage", "NAME=HOW", "past a quota: refuse, allow or a prepaid limit; may be repeated",
     false},
    {"burst", "N", "the burst of those overrides", false},
    {"until", "TIME", "when those overrides lapse", false},
    {"clear", "FIELD", "remove a stored field, such as plan or limits.NAME; may be repeated",
     false},
    {0},
};
static const struct flag org_flag[] = {{"org", "NAME", "the holder's org", false}, {0}};
static const struct flag as_of_flag[] = {
    {"as-of", "TIME", "when this happened; fields that were set later stay", false}, {0}};
static const struct flag list_flags[] = {
    {"count", "N", "list at most this many (all)", false},
    {"after", "NAME", "start after this name", false},
    {0},
};
static const struct flag members_flag[] = {{"org", "NAME", "only this org's holders", false}, {0}};
static const char *method_for(const struct arguments *arguments, const char *verb,
                              const char *ending)
{
    return arena_printf(arguments->arena, "%s%s%s", verb,
                        *arguments->command->name == 'o' ? "Org" : "Holder", ending);
}

static void print_view(struct arena *arena, const void *reply)
{
    const AccountView *view = reply;
    if (view->dropped)
        puts("Dropped: the record has a later --as-of.");
    for (size_t i = 0; i < view->n_late_fields; i++)
        printf("Kept %s, which has a later --as-of.\n",
               printable(arena, from_wire(view->late_fields[i])));
    if (view->unchanged)
        puts("Nothing changed: the stored record was like this already.");
    if (view->created)
        puts("Made a new record: none had this name.");
    if (!view->account)
        return;
    struct columns columns = {.arena = arena};
    columns_heading(&columns, "FIELD\tVALUE\tFROM");
    columns_text(&columns, TEXT("name"));
    columns_text(&columns, from_wire(view->account->name));
    columns_end_row(&columns);
    for (size_t i = 0; i < view->n_values; i++) {
        const Ration__V1__Value *value = view->values[i];
        columns_text(&columns, from_wire(value->field));
        columns_text(&columns, from_wire(value->value));
        columns_text(&columns, value->hides.len
                                   ? text_of(arena_printf(arena, "%.*s; the file has %.*s",
                                                          TEXT_ARG(from_wire(value->source)),
                                                          TEXT_ARG(from_wire(value->hides))))
                                   : from_wire(value->source));
        columns_end_row(&columns);
    }
    columns_print(&columns);
    if (view->gate_refusal.len)
        printf("\nBy these records alone, the gate refuses this holder: %s.\n",
               printable(arena, from_wire(view->gate_refusal)));
    for (size_t i = 0; i < view->n_notes; i++)
        printf("%sNote: %s.\n", i ? "" : "\n", printable(arena, from_wire(view->notes[i])));
}

static void print_deletion(struct arena *arena, const void *reply)
{
    const AccountView *view = reply;
    if (view->n_late_fields)
        puts("It was set again after this --as-of, so only its older fields are gone.");
    else if (!view->dropped && !view->unchanged)
        puts(view->account ? "Deleted the stored record. The policy file still has this:"
                           : "Deleted.");
    print_view(arena, view);
}

static const struct presenter view_presenter = {&DESCRIPTOR_OF(account_view), print_view, NULL};

static Ration__V1__Override *override_of(const struct arguments *arguments, Account *account,
                                         struct text name)
{
    for (size_t i = 0; i < account->n_limits; i++)
        if (text_equal(entry_key(account->limits[i]), name))
            return account->limits[i]->value;
    OverrideEntry *entry =
        MESSAGE_ADD(arguments->arena, account, limits, DESCRIPTOR_OF(account__limits_entry));
    entry->key = to_wire(name);
    entry->value = message_new(arguments->arena, &DESCRIPTOR_OF(override));
    entry->value->until = flag_wire(arguments, "until");
    return entry->value;
}

static const char *read_overrides(const struct arguments *arguments, Account *account)
{
    uint64_t burst = 0;
    const char *given_burst = flag_value(arguments, "burst", NULL);
    if (given_burst && (amount_parse(text_of(given_burst), &burst) || !burst))
        return "--burst takes a whole number, 1 or more";
    struct text name, value;
    for (size_t cursor = 0; flag_next_pair(arguments, "limit", &cursor, &name, &value);) {
        if (!value.size)
            return "--limit takes NAME=RATE, such as general=600/minute";
        Ration__V1__Override *override = override_of(arguments, account, name);
        override->rate = to_wire(value);
        override->burst = burst;
    }
    for (size_t cursor = 0; flag_next_pair(arguments, "overage", &cursor, &name, &value);) {
        if (!value.size)
            return "--overage takes NAME=HOW, such as tokens=allow";
        override_of(arguments, account, name)->overage = to_wire(value);
    }
    return !account->n_limits && (given_burst || flag_value(arguments, "until", NULL))
               ? "--burst and --until need --limit"
               : NULL;
}

/* False if the two halves would have to end at different times. */
static bool keep_other_half(Ration__V1__Override *given, const Ration__V1__Override *old)
{
    if (time_has_passed(from_wire(old->until)) ||
        (given->rate.len ? given->overage.len || !old->overage.len : !old->rate.len))
        return true;
    if (given->until.len || old->until.len)
        return false;
    const Ration__V1__Override *with_rate = given->rate.len ? given : old;
    given->overage = given->rate.len ? old->overage : given->overage;
    given->burst = with_rate->burst;
    given->rate = with_rate->rate;
    return true;
}

static bool is_cleared(struct arena *arena, const Account *account, struct text limit)
{
    for (size_t i = 0; i < account->n_clear; i++) {
        struct text field = from_wire(account->clear[i]);
        if (text_is(field, "*") || text_is(field, "limits") ||
            text_is(field, arena_printf(arena, "limits.%.*s", TEXT_ARG(limit))))
            return true;
    }
    return false;
}

/* The API replaces an override whole, but --limit and --overage each give only half of one. */
static enum exit_code complete_overrides(const struct arguments *arguments, Account *account)
{
    Ration__V1__AccountName request = RATION__V1__ACCOUNT_NAME__INIT;
    request.name = account->name;
    struct remote remote;
    bool is_open = remote_open(&remote, arguments, NULL);
    remote.may_be_missing = true;
    const AccountView *view =
        is_open ? remote_call(&remote, arguments->arena, method_for(arguments, "Get", ""), &request,
                              &DESCRIPTOR_OF(account_view))
                : NULL;
    enum exit_code code = remote_close(&remote);
    for (size_t i = 0; view && view->account && i < view->account->n_limits; i++) {
        struct text limit = entry_key(view->account->limits[i]);
        for (size_t j = 0; j < account->n_limits; j++)
            if (text_equal(entry_key(account->limits[j]), limit) &&
                !is_cleared(arguments->arena, account, limit) &&
                !keep_other_half(account->limits[j]->value, view->account->limits[i]->value))
                return usage_error(arguments,
                                   "an override's rate and overage end together; for %.*s, give "
                                   "both --limit and --overage, or add --clear limits.%.*s",
                                   TEXT_ARG(limit), TEXT_ARG(limit));
    }
    return code == EXIT_NOT_FOUND ? EXIT_OK : code;
}

static enum exit_code set_account(const struct arguments *arguments)
{
    Account account = RATION__V1__ACCOUNT__INIT;
    account.name = to_wire(text_of(arguments->operands[0]));
    account.as_of = flag_wire(arguments, "as-of");
    account.n_clear = flag_clears(arguments, &account.clear);
    for (size_t i = 0; i < arguments->flag_count; i++)
        for (size_t j = 0; j < ACCOUNT_FIELD_COUNT; j++)
            if (text_names_field(text_of(arguments->flags[i].name), account_fields[j].name))
                message_set_text(&account, account_fields[j].name,
                                 text_of(arguments->flags[i].value));
    if (!flag_disabled(arguments, &account))
        return EXIT_USAGE;
    const char *problem = read_overrides(arguments, &account);
    if (problem)
        return usage_error(arguments, "%s", problem);
    enum exit_code code = account.n_limits ? complete_overrides(arguments, &account) : EXIT_OK;
    return code
               ? code
               : remote_run(arguments, method_for(arguments, "Set", ""), &account, &view_presenter);
}

static enum exit_code run_on_name(const struct arguments *arguments, const char *verb,
                                  const struct presenter *presenter)
{
    Ration__V1__AccountName request = RATION__V1__ACCOUNT_NAME__INIT;
    request.name = to_wire(text_of(arguments->operands[0]));
    request.as_of = flag_wire(arguments, "as-of");
    return remote_run(arguments, method_for(arguments, verb, ""), &request, presenter);
}

static enum exit_code get_account(const struct arguments *arguments)
{
    return run_on_name(arguments, "Get", &view_presenter);
}

static enum exit_code delete_account(const struct arguments *arguments)
{
    return run_on_name(arguments, "Delete",
                       &(struct presenter){&DESCRIPTOR_OF(account_view), print_deletion, NULL});
}

/* `lapsed` is the page's next entry, if there is one. Returns whether it was this account's. */
static bool add_account_row(struct columns *columns, const Account *account,
                            const Ration__V1__AccountPage__LapsedEntry *lapsed)
{
    bool has_lapsed = lapsed && text_equal(from_wire(lapsed->key), from_wire(account->name));
    columns_text(columns, from_wire(account->name));
    columns_text(columns, from_wire(account->org));
    columns_text(columns, has_lapsed ? text_of(arena_printf(columns->arena, "%.*s (lapsed)",
                                                            TEXT_ARG(from_wire(lapsed->value))))
                                     : from_wire(account->plan));
    columns_text(columns, from_wire(account->subscription));
    columns_text(columns, from_wire(account->paid_until));
    columns_text(columns, account->disabled ? TEXT("yes") : TEXT(""));
    columns_end_row(columns);
    return has_lapsed;
}

static enum exit_code list_accounts(const struct arguments *arguments)
{
    uint64_t left = UINT64_MAX;
    if (!flag_number(arguments, "count", 1, UINT32_MAX, &left))
        return EXIT_USAGE;
    struct columns columns = {.arena = arguments->arena};
    columns_heading(&columns, "NAME\tORG\tPLAN\tSUBSCRIPTION\tPAID UNTIL\tDISABLED");
    Ration__V1__PageRequest request = RATION__V1__PAGE_REQUEST__INIT;
    request.page_token = flag_wire(arguments, "after");
    request.org = flag_wire(arguments, "org");
    struct remote remote;
    for (bool has_more = remote_open(&remote, arguments, NULL); has_more && left;) {
        struct arena arena = {0};
        request.page_size = (uint32_t)(left < MAX_PAGE_SIZE ? left : MAX_PAGE_SIZE);
        const Ration__V1__AccountPage *page =
            remote_call(&remote, &arena, method_for(arguments, "List", "s"), &request,
                        &DESCRIPTOR_OF(account_page));
        for (size_t i = 0, lapses = 0; page && i < page->n_accounts; i++, left--) {
            if (remote.prints_json)
                print_json(page->accounts[i]);
            else
                lapses += add_account_row(&columns, page->accounts[i],
                                          lapses < page->n_lapsed ? page->lapsed[lapses] : NULL);
        }
        has_more = page && page->next_page_token.len;
        if (has_more)
            request.page_token =
                to_wire(arena_copy(arguments->arena, from_wire(page->next_page_token)));
        arena_free(&arena);
    }
    if (!remote.prints_json && !remote.code)
        columns_print(&columns);
    return remote_close(&remote);
}

#define SET_DETAILS                                                                                \
    "Only the fields given change. Stored fields overlay those of the policy file.\n\nExample:\n " \
    " ration "
#define LIST_DETAILS "Stored ones and those of the policy file, by name. With --json, one a line."

const struct command account_commands[] = {
    {"holder set",
     "NAME",
     1,
     1,
     "Store a holder's plan, subscription or overrides",
     SET_DETAILS "holder set alice --plan pro --limit general=2000/minute --until 2027-02-01",
     {org_flag, set_flags, as_of_flag, remote_flags},
     set_account},
    {"holder get",
     "NAME",
     1,
     1,
     "Show a holder, and where each value comes from",
     NULL,
     {remote_flags},
     get_account},
    {"holder list",
     NULL,
     0,
     0,
     "List holders",
     LIST_DETAILS,
     {members_flag, list_flags, remote_flags},
     list_accounts},
    {"holder delete",
     "NAME",
     1,
     1,
     "Delete a stored holder and its keys",
     "What the policy file says of it stays, and is shown.",
     {as_of_flag, remote_flags},
     delete_account},
    {"org set",
     "NAME",
     1,
     1,
     "Store an org's plan, subscription or overrides",
     SET_DETAILS "org set acme --subscription canceled",
     {set_flags, as_of_flag, remote_flags},
     set_account},
    {"org get",
     "NAME",
     1,
     1,
     "Show an org, and where each value comes from",
     NULL,
     {remote_flags},
     get_account},
    {"org list", NULL, 0, 0, "List orgs", LIST_DETAILS, {list_flags, remote_flags}, list_accounts},
    {"org delete",
     "NAME",
     1,
     1,
     "Delete a stored org",
     "No stored holder may still be in it.",
     {as_of_flag, remote_flags},
     delete_account},
    {0},
};
