#include "decide/balance.h"

#include "base/memory.h"
#include "decide/apply.h"
#include "decide/subject.h"

static const struct rate no_rate;

void balance_cell_init(struct cell *cell, const struct store *store, struct text name)
{
    struct counter_key key = store_key(store, name);
    cell_init(cell, &key, COUNTER_BALANCE, &prepaid, &no_rate);
}

static void make_cell(struct decider *decider, struct match *match, enum account_kind kind,
                      struct text account, struct cell *cell)
{
    decider->subject.size = 0;
    balance_name_write(&decider->subject, match->limit->identity, kind, account);
    balance_cell_init(cell, decider->session->store, buffer_text(&decider->subject));
    match->meter->credit =
        directory_find_credit(decider->directory, buffer_text(&decider->subject));
}

void balance_make_cell(const struct decision *decision, struct match *match, struct cell *cell)
{
    const struct caller *caller = &decision->caller;
    bool is_orgs = limit_counts_for_org(match->limit, caller->org);
    make_cell(decision->decider, match, is_orgs ? ACCOUNT_ORG : ACCOUNT_HOLDER,
              is_orgs ? caller->org : caller->holder, cell);
    /* Grants bound the number of balances, except for those that a Charge overdraws from nothing.
     */
    struct store *store = decision->decider->session->store;
    match->meter->may_not_open = decision->action == ACTION_CHARGE &&
                                 !match->meter->credit.grant_count &&
                                 store->methods->sharing(store, &cell->label);
}

bool balances_have_room(const struct match *matches, size_t count)
{
    for (const struct match *match = matches; match < matches + count; match++)
        if (match->meter && match->meter->may_not_open && match->cost &&
            !match->cell->state.bytes.size)
            return false;
    return true;
}

static uint64_t available(const struct match *match)
{
    return (uint64_t)MAX(prepaid_balance(&match->budget), 0);
}

void balance_judge(struct match *match)
{
    struct balance *balance = &match->budget.balance;
    const struct credit *credit = &match->meter->credit;
    if (credit->grant_count && credit->grant_count >= balance->credit.grant_count) {
        /* Taking credit away is a fall like any other. */
        balance->unseen += (uint64_t)MAX(balance->credit.granted - credit->granted, 0);
        balance->credit = *credit;
    }
    bool is_short = !match->limit->pays_only_overage && MAX(match->cost, 1) > available(match);
    match->verdict = is_short ? VERDICT_OUT_OF_CREDIT : VERDICT_FITS;
}

void balance_finish(const struct posting *posting, struct match *match)
{
    struct budget *budget = &match->budget;
    struct cell *cell = match->cell;
    if (!cell->edit.is_made)
        return;
    if (!cell->state.bytes.size)
        posting_add_row(posting, cell,
                        &(LedgerRow){.subject = to_wire(meter_subject(match)),
                                     .identity = match->limit->identity});
    if (!posting_may_notify(posting))
        return;
    int64_t now = prepaid_balance(budget), before = now + (int64_t)budget->balance.unseen;
    budget->balance.unseen = 0;
    prepaid_save(budget);
    const struct amounts *thresholds = &match->limit->thresholds;
    for (size_t i = thresholds->count; i-- > 0 && !match->limit->is_shadow;) {
        if (before <= (int64_t)thresholds->items[i] || now > (int64_t)thresholds->items[i])
            continue;
        Event *event = meter_new_event(posting, match, "credits.low");
        SET_OPTIONAL(event, threshold, thresholds->items[i]);
        SET_OPTIONAL(event, balance, now);
        posting_add_event(posting, cell, event);
    }
}

static struct match *payer_of(const struct match *match)
{
    return match->meter ? match->meter->payer : NULL;
}

static uint64_t room_after(const struct match *match, uint64_t used)
{
    return match->rate.count - MIN(match->rate.count, used);
}

/* In doubt, its count also has what others may be spending, which no balance is to pay for. */
static uint64_t known_used(const struct transaction *transaction, const struct match *match)
{
    const struct cell_doubt *doubt = doubt_about(transaction, match->cell);
    return doubt ? MIN(doubt->known_used, match->budget.used) : match->budget.used;
}

void overages_split(const struct transaction *transaction, struct match *matches, size_t count)
{
    for (struct match *match = matches; match < matches + count; match++)
        if (payer_of(match))
            payer_of(match)->cost = 0;
    for (struct match *match = matches; match < matches + count; match++) {
        struct match *payer = payer_of(match);
        if (payer)
            payer->cost = MAX(
                payer->cost,
                match->cost - MIN(match->cost, room_after(match, known_used(transaction, match))));
    }
    for (struct match *match = matches; match < matches + count; match++)
        if (payer_of(match))
            match->meter->paid = MIN(match->cost, payer_of(match)->cost);
}

void overages_judge(const struct transaction *transaction, struct match *matches, size_t count)
{
    for (struct match *match = matches; match < matches + count; match++) {
        struct match *payer = payer_of(match);
        if (!payer)
            continue;
        /* In doubt, what passes beyond a share of the window comes out of the balance's share. */
        uint64_t used = match->budget.used;
        uint64_t reserved =
            used - MIN(used, MAX(match->rate.count, known_used(transaction, match)));
        if (MAX(match->cost, 1) + reserved > room_after(match, used) + available(payer))
            match->verdict = payer->verdict = VERDICT_OUT_OF_CREDIT;
    }
}

static void update(struct transaction *transaction, struct instant now)
{
    struct balance_update *own = CONTAINER_OF(transaction, struct balance_update, transaction);
    struct posting posting = {transaction, own->arena, now, own->keeps_no_history};
    struct match *match = &own->match;
    match_open(&posting, match);
    struct credit stored = match->budget.balance.credit;
    balance_judge(match);
    if (memcmp(&stored, &match->budget.balance.credit, sizeof stored) != 0)
        prepaid_save(&match->budget);
    balance_finish(&posting, match);
    own->balance = prepaid_balance(&match->budget);
}

struct balance_update *balance_update_start(struct decider *decider, struct arena *arena,
                                            const struct limit *limit, const Credit *credit)
{
    enum account_kind kind = credit->org.len ? ACCOUNT_ORG : ACCOUNT_HOLDER;
    struct text account = from_wire(credit->org.len ? credit->org : credit->holder);
    struct balance_update *own = arena_alloc(arena, sizeof *own);
    *own = (struct balance_update){
        .transaction = {&own->cell, 1, .apply = update},
        .match = {limit, .meter = &own->meter, .cell = &own->cell},
        .meter = {.subject = subject_of_account(arena, limit, kind, account)},
        .arena = arena,
        .keeps_no_history = decider->keeps_no_history,
    };
    make_cell(decider, &own->match, kind, account, &own->cell);
    store_submit(decider->session, &own->transaction);
    return own;
}
