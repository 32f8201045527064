#include "fleet/counters/reconciler.h"

#include "base/memory.h"
#include "decide/recording.h"
#include "fleet/counters/late_settling.h"
#include "fleet/counters/mark.h"
#include "fleet/counters/value.h"

#define PAYMENTS_AT_ONCE 1000
/* The charge that a refund is for may still be on another replica's backlog. */
#define REFUND_PATIENCE_MS 3000

struct payment {
    struct transaction transaction;
    struct cell cells[2]; /* its own, and its mark if it leaves one */
    struct round *round;
    struct backlog backlog; /* as it was when it was read */
    int64_t amount;
    bool is_put_off;
};

/* The payments that go to Valkey together. */
struct round {
    struct reconciler *reconciler;
    struct arena arena;
    struct instant now;
    struct payment **payments;
    size_t count;
    bool has_met_deferred;
};

void reconciler_open(struct reconciler *reconciler, struct fleet *fleet)
{
    *reconciler = (struct reconciler){fallback_open(fleet), store_open(fleet_store(fleet), NULL)};
}

void reconciler_close(struct reconciler *reconciler)
{
    store_close(reconciler->shared);
    store_close(reconciler->fallback.local);
}

static void pay(struct transaction *transaction, struct instant now)
{
    struct payment *payment = CONTAINER_OF(transaction, struct payment, transaction);
    struct arena *arena = &payment->round->arena;
    const struct backlog *backlog = &payment->backlog;
    payment->is_put_off = false;
    if (backlog->payment_number && mark_read(payment->cells[1].state) >= backlog->payment_number)
        return;
    struct edit edit = backlog_pay(arena, backlog, payment->cells->state, payment->amount, now);
    payment->is_put_off =
        backlog_falls_short(arena, backlog, payment->cells->state, payment->amount, now, &edit) &&
        (!backlog->short_since_ms || now.steady_ms - backlog->short_since_ms < REFUND_PATIENCE_MS);
    if (payment->is_put_off)
        return;
    payment->cells->edit = edit;
    if (backlog->payment_number)
        payment->cells[1].edit =
            mark_write(arena, backlog->payment_number,
                       MIN(MAX(backlog->base.expires_ms, backlog->view.expires_ms),
                           now.steady_ms + MARK_KEPT_MS));
    payment->cells->charged = backlog_is_amount(&payment->backlog) ? payment->amount : 0;
    if (payment->backlog.algorithm == &recorded_totals)
        recording_announce(&(struct posting){transaction, &payment->round->arena, .now = now},
                           payment->cells);
}

static void add_payment(struct round *round, const struct counter_key *key,
                        const struct label *label, struct backlog backlog)
{
    struct payment *payment = arena_alloc(&round->arena, sizeof *payment);
    *payment = (struct payment){
        {payment->cells, 1, pay, .needs_certainty = true},
        {{*key, *label, .algorithm = backlog.algorithm, .rate = &payment->backlog.rate}},
        round,
        backlog,
        .amount = backlog_owed(&round->arena, &backlog, round->now),
    };
    if (backlog.payment_number) {
        payment->cells[payment->transaction.count++] =
            mark_cell(round->reconciler->fallback.fleet, key);
        payment->transaction.is_repeatable = true;
        /* Its mark would be gone, and to lose it is better than to charge it twice. */
        if (backlog.changed.steady_ms + MARK_KEPT_MS <= round->now.steady_ms)
            payment->amount = 0;
    }
    *ARENA_PUSH(&round->arena, round->payments, round->count) = payment;
}

/* As bytes to be stored unless there are any, which is how an answer is paid. */
static void add_counter(void *context, const struct counter_key *key, const struct label *label,
                        struct state state)
{
    struct round *round = context;
    state.bytes = arena_copy(&round->arena, state.bytes);
    add_payment(round, key, label, (struct backlog){.view = state});
}

static void add_backlog(void *context, const struct counter_key *key, const struct label *label,
                        struct state state)
{
    struct round *round = context;
    struct backlog backlog;
    if (label_traits(label)->role == ROLE_EVENT)
        add_counter(round, key, label, state);
    else if (!backlog_read(&round->arena, arena_copy(&round->arena, state.bytes), &backlog))
        return;
    else if (backlog.deferred.size)
        round->has_met_deferred = true;
    else
        add_payment(round, key, label, backlog_as_sent(backlog));
}

static bool note_sent(void *context, struct arena *arena, struct backlog *backlog)
{
    (void)arena;
    const struct backlog *sent = &((const struct payment *)context)->backlog;
    backlog->sent = (struct sent_backlog){sent->replica_count, sent->base, sent->view};
    return true;
}

static void send_payment(struct reconciler *reconciler, struct payment *payment)
{
    /* A mark tells only that a number was paid, so what that covers must outlive the process. */
    if (payment->backlog.payment_number && !payment->backlog.sent.replica_count)
        fallback_change_backlog(&reconciler->fallback, payment->cells, note_sent, payment);
    store_submit(reconciler->shared, &payment->transaction);
}

/* Pays what the next shards owe. Free the round's arena afterwards. */
static void run_round(struct round *round, size_t *next_shard, table_visit_fn *add)
{
    struct reconciler *reconciler = round->reconciler;
    struct fleet *fleet = reconciler->fallback.fleet;
    round->now = fleet_now(fleet);
    while (*next_shard < SHARD_COUNT && round->count < PAYMENTS_AT_ONCE)
        shard_visit(&fleet->local->counters->shards[(*next_shard)++], add, round);
    for (size_t i = 0; i < round->count; i++)
        if (round->payments[i]->amount)
            send_payment(reconciler, round->payments[i]);
    store_flush(reconciler->shared);
}

static bool is_in_grace(const struct payment *payment)
{
    return fleet_is_in_grace(payment->round->reconciler->fallback.fleet,
                             value_lane(&payment->cells->key));
}

/* Calls may have added to the backlog while it was being paid. */
static bool note_paid(void *context, struct arena *arena, struct backlog *backlog)
{
    const struct payment *payment = context;
    const struct round *round = payment->round;
    if (cell_role(payment->cells) == ROLE_EVENT)
        return false;
    backlog->payment_number += backlog->sent.replica_count && !payment->is_put_off;
    backlog->sent = (struct sent_backlog){0};
    if (backlog->deferred.size)
        return true;
    if (payment->is_put_off) {
        if (!backlog->short_since_ms)
            backlog->short_since_ms = fleet_now(round->reconciler->fallback.fleet).steady_ms;
        return true;
    }
    backlog->short_since_ms = 0;
    if (state_equal(backlog->base, payment->backlog.base) &&
        backlog->replica_count == payment->backlog.replica_count)
        backlog->base = payment->backlog.view;
    else if (backlog->algorithm && backlog->algorithm->merge)
        backlog_credit_change(arena, backlog, payment->backlog.base, payment->backlog.view,
                              round->now);
    else
        backlog_credit(arena, backlog, payment->amount, round->now);
    /* A receipt stays for the rest of the pass, or its Settle could overtake its charges. */
    return backlog_owed(arena, backlog, round->now) || is_in_grace(payment) ||
           (payment->amount && cell_role(payment->cells) == ROLE_RECEIPT);
}

void reconciler_run(struct reconciler *reconciler, const struct directory *directory)
{
    struct fleet *fleet = reconciler->fallback.fleet;
    bool has_deferred = false;
    for (size_t shard = 0;
         shard < SHARD_COUNT && usage_total_bytes(&fleet->local->counters->usage);) {
        struct round round = {.reconciler = reconciler};
        run_round(&round, &shard, add_backlog);
        for (size_t i = 0; i < round.count; i++) {
            struct payment *payment = round.payments[i];
            if (payment->amount ? !payment->transaction.failure : !is_in_grace(payment))
                fallback_change_backlog(&reconciler->fallback, payment->cells, note_paid, payment);
        }
        has_deferred |= round.has_met_deferred;
        arena_free(&round.arena);
    }
    /* Last, since they may give back what was just paid. */
    if (has_deferred)
        late_settling_run(&reconciler->fallback, reconciler->shared, directory);
}

int64_t reconciler_upload(struct reconciler *reconciler)
{
    int64_t count = 0;
    for (size_t shard = 0; shard < SHARD_COUNT && count >= 0;) {
        struct round round = {.reconciler = reconciler};
        run_round(&round, &shard, add_counter);
        for (size_t i = 0; i < round.count && count >= 0; i++)
            count = round.payments[i]->transaction.failure ? -1 : count + round.payments[i]->amount;
        arena_free(&round.arena);
    }
    return count;
}
