#include "admin/admin.h"

#include "admin/budgets.h"
#include "admin/explanation.h"
#include "base/bounds.h"
#include "base/suggest.h"
#include "decide/cells.h"

/* What is known of a holder beyond the request. */
struct traces {
    struct arena *arena;
    struct budget_survey *survey;
    struct map key_ids;
    const ActivityRow *last; /* that of its latest call */
};

static void add_key_id(struct traces *traces, struct text id)
{
    struct budget_survey *survey = traces->survey;
    const struct decider *decider = survey->decision->decider;
    const struct api_key *key =
        id.size ? directory_find_key_by_id(decider->directory, traces->arena,
                                           text_or(survey->decision->caller.holder,
                                                   from_wire(survey->decision->call->holder)),
                                           (struct layers){0}, id)
                : NULL;
    id = key ? text_or(key->counts_as, id) : id;
    if (survey->key_count == MAX_SURVEYED_KEYS || map_find(&traces->key_ids, id))
        return;
    struct text *copy = ARENA_NEW(traces->arena, struct text, 1);
    *copy = *ARENA_PUSH(traces->arena, survey->key_ids, survey->key_count) =
        arena_copy(traces->arena, id);
    map_put(&traces->key_ids, copy);
}

static bool follow_row(void *context, const ActivityRow *row)
{
    struct traces *traces = context;
    if (!traces->survey->names_key)
        add_key_id(traces, from_wire(row->key_id));
    const ActivityRow *last = traces->last;
    if (!last || last->at_ms + last->last_call_ms <= row->at_ms + row->last_call_ms)
        traces->last = message_clone(traces->arena, row);
    return true;
}

/* A gateway that authenticates by itself tells the plan, status, org and key only in its calls. */
static void follow_activity(struct rpc *rpc, struct traces *traces, Call *call)
{
    struct service *service = rpc->engine->service;
    uint64_t wall_ms = admin_wall_ms(rpc);
    struct history_query query = {
        .to_ms = wall_ms,
        .kinds = 1U << ROW_HOLDER_ALLOWED | 1U << ROW_HOLDER_REFUSED,
        .name = from_wire(call->holder),
        .visit = follow_row,
        .context = traces,
    };
    if (!journal_writer_status(service->journal).is_stalled)
        activity_scan(service->activity, &query);
    const ActivityRow *last = traces->last;
    if (!last)
        return;
    /* A plan that is asked about has not lapsed. */
    if (!call->plan.len && !call->subscription.len)
        call->subscription = last->subscription;
    call->plan = call->plan.len ? call->plan : last->plan;
    call->org = call->org.len ? call->org : last->org;
}

/* The record is found again, since a newer one takes over its list
 * of keys. */
static void add_known_keys(struct traces *traces, struct registry *registry,
                           const struct caller *caller)
{
    pthread_mutex_lock(&registry->lock);
    const struct account *file = caller->terms.holder.file;
    const struct stored_account *stored =
        map_find(&registry->directory->stored.by_name[ACCOUNT_HOLDER], caller->holder);
    for (size_t i = 0; !traces->survey->names_key && file && i < file->key_count; i++)
        add_key_id(traces, file->keys[i].id);
    for (const struct stored_key *key = stored ? LIST_FIRST(&stored->keys) : NULL; key;
         key = LIST_NEXT(key, link))
        if (!traces->survey->names_key && !key->key.is_revoked)
            add_key_id(traces, key->key.id);
    pthread_mutex_unlock(&registry->lock);
    if (!traces->survey->key_count)
        add_key_id(traces, caller->key_id);
}

/* Finding counters by their owner means going through all, which pays only for a large one. */
static struct purge *plan_purge(struct rpc *rpc, const struct budget_survey *survey)
{
    struct store *store = rpc->engine->service->store;
    const struct caller *caller = &survey->decision->caller;
    struct label label = survey->scope == SCOPE_ORG
                             ? owner_label(store, ACCOUNT_ORG, caller->org)
                             : owner_label(store, ACCOUNT_HOLDER, caller->holder);
    if (!survey->resets || survey->scope == SCOPE_OPEN || survey->names_key ||
        !store->methods->is_large_owner(store, &label))
        return NULL;
    struct purge *purge = ARENA_NEW(&rpc->arena, struct purge, 1);
    purge->owner = label.owner;
    return purge;
}

/* Only the archive can list such a limit's counters. */
static bool has_recorded_values(const struct policy *policy)
{
    for (const struct limit *limit = policy->limits; limit < policy->limits + policy->limit_count;
         limit++)
        if (limit->is_recorded && (limit->has_open_part || limit_counts_by(limit, PER_HOST)))
            return true;
    return false;
}

static void answer_survey(struct rpc *rpc, struct traces *traces)
{
    struct service *service = rpc->engine->service;
    struct budget_survey *survey = traces->survey;
    add_known_keys(traces, service->accounts->registry, &survey->decision->caller);
    survey->purge = plan_purge(rpc, survey);
    if (survey->scope != SCOPE_OPEN && has_recorded_values(survey->decision->policy))
        archiver_catch_up(&service->archiver);
    Ration__V1__Usage *usage = budgets_survey(survey);
    if (!survey->failure && survey->purge && memchr(survey->purge->limits, true, LIMIT_TAGS)) {
        survey->failure = service->store->methods->purge(rpc->engine->decider.session,
                                                         survey->purge, &usage->removed_counters);
        sharers_forget(&service->sharers, survey->purge->owner);
        if (usage->removed_counters)
            budgets_note_purge(survey, usage->removed_counters);
    }
    if (survey->failure)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s, so some budgets may not be reset", survey->failure);
    else if (survey->resets && !journal_writer_await_disk(service->journal))
        rpc_fail(
            rpc, RPC_UNAVAILABLE,
            "the budgets are reset, but the disk has not taken that; a power cut would undo it");
    else
        rpc_reply(rpc, usage);
}

static void survey_budgets(struct rpc *rpc, bool resets)
{
    const Ration__V1__UsageRequest *request = rpc->request;
    Call *call = request->caller ? request->caller : message_new(&rpc->arena, &DESCRIPTOR_OF(call));
    const struct limit *limit =
        map_find(&directory_policy(rpc->engine->service->directory)->limits_by_name,
                 from_wire(request->limit));
    bool names_counter = request->limit.len && (!limit || limit->scope > SCOPE_ORG);
    if (!(call->holder.len || call->api_key.len || call->org.len || call->ip.len ||
          names_counter)) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT,
                 "caller: give a holder, an api_key, an org or an ip; or name a limit that counts "
                 "by none of the first three");
        return;
    }
    struct budget_survey survey = {
        .decision = decision_new(&rpc->engine->decider, &rpc->arena, call, ACTION_CHECK),
        .scope = call->holder.len || call->api_key.len ? SCOPE_HOLDER
                 : call->org.len                       ? SCOPE_ORG
                                                       : SCOPE_OPEN,
        .only_limit = from_wire(request->limit),
        .names_key = call->key_id.len > 0,
        .resets = resets,
        .actor = rpc->actor.name,
        .archive = &rpc->engine->service->archiver.archive,
    };
    survey.decision->caller.is_past = call->holder.len;
    struct traces traces = {&rpc->arena, &survey, .key_ids = {.arena = &rpc->arena}};
    if (call->holder.len)
        follow_activity(rpc, &traces, call);
    else if (survey.scope ==
             SCOPE_ORG) /* any member will do, as long as it has no record of its own */
        call->holder = to_wire(token_generate(&rpc->arena));

    const struct decision *decision = survey.decision;
    if (!decision_prepare(survey.decision)) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "%s", decision->problem);
    } else if (decision->caller.kind == CALLER_INVALID_KEY && call->api_key.len) {
        rpc_fail(rpc, RPC_NOT_FOUND, "the key is unknown, expired or revoked");
    } else if (survey.only_limit.size &&
               !map_find(&decision->policy->limits_by_name, survey.only_limit)) {
        rpc_fail(
            rpc, RPC_NOT_FOUND, "limit: the policy has no limit %s%s",
            quoted(&rpc->arena, survey.only_limit),
            suggestion_among(&decision->policy->limits_by_name, survey.only_limit, &rpc->arena));
    } else {
        answer_survey(rpc, &traces);
    }
}

void admin_follow_anchor(struct rpc *rpc, enum account_kind kind, ProtobufCBinaryData name)
{
    Call *call = message_new(&rpc->arena, &DESCRIPTOR_OF(call));
    call->holder = kind == ACCOUNT_HOLDER ? name : to_wire(token_generate(&rpc->arena));
    call->org = kind == ACCOUNT_ORG ? name : call->org;
    struct budget_survey survey = {
        decision_new(&rpc->engine->decider, &rpc->arena, call, ACTION_CHECK),
        kind == ACCOUNT_HOLDER ? SCOPE_HOLDER : SCOPE_ORG,
        .follows_anchor = true,
        .archive = &rpc->engine->service->archiver.archive,
    };
    struct traces traces = {&rpc->arena, &survey, .key_ids = {.arena = &rpc->arena}};
    if (!decision_prepare(survey.decision))
        return;
    add_known_keys(&traces, rpc->engine->service->accounts->registry, &survey.decision->caller);
    budgets_survey(&survey);
}

void admin_get_usage(struct rpc *rpc)
{
    survey_budgets(rpc, false);
}

void admin_reset(struct rpc *rpc)
{
    if (!admin_fails_on_stall(rpc) &&
        !admin_fails_on_disk(rpc, journal_writer_status(rpc->engine->service->journal).error))
        survey_budgets(rpc, true);
}

static void explain(struct decision *decision)
{
    if (decision->problem)
        rpc_fail(decision->context, RPC_INVALID_ARGUMENT, "%s", decision->problem);
    else if (decision->failure)
        rpc_fail(decision->context, RPC_UNAVAILABLE, "%s", decision->failure);
    else
        rpc_reply(decision->context, explain_decision(decision));
}

void admin_explain(struct rpc *rpc)
{
    decision_start(rpc_new_decision(rpc, rpc->request, ACTION_CHECK, explain, rpc), NULL);
}
