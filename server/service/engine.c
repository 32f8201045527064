#include "service/engine.h"

#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>

void engine_init(struct engine *engine, struct service *service, struct store_session *session)
{
    *engine = (struct engine){
        .service = service,
        .feed = activity_add_feed(service->activity),
        .decider = {.directory = service->directory, .session = session},
    };
    service->engines = (struct engine **)must(
        reallocarray((void *)service->engines, service->engine_count + 1, sizeof(struct engine *)));
    service->engines[service->engine_count++] = engine;
}

void engine_close(struct engine *engine)
{
    engine_flush(engine);
    store_close(engine->decider.session);
    engine->decider.session = NULL;
    settlements_resume(&engine->decider);
    engine_flush(engine);
}

void engine_free(struct engine *engine)
{
    engine_close(engine);
    decider_free(&engine->decider);
    tally_free(&engine->tally);
}

void engine_flush(struct engine *engine)
{
    if (engine->decider.session)
        decider_flush(&engine->decider);
    activity_hand_over(engine->feed);
    lease_release(engine->lease);
    engine->lease = NULL;
}

struct lease *engine_lease(struct engine *engine)
{
    if (!engine->lease) {
        engine->lease = must(malloc(sizeof *engine->lease));
        *engine->lease = (struct lease){snapshot_pin(&engine->service->directory->snapshots), 1};
    }
    return engine->lease;
}

void lease_release(struct lease *lease)
{
    if (!lease || --lease->user_count)
        return;
    snapshot_unpin(lease->snapshot);
    free(lease);
}

bool engine_is_overloaded(const struct engine *engine)
{
    return engine->decider.session && engine->decider.session->is_overloaded;
}

bool engine_sheds(struct engine *engine, size_t call_count)
{
    bool is_overloaded = engine_is_overloaded(engine);
    if (is_overloaded)
        tally_events(&engine->tally, EVENT_SHED, call_count);
    return is_overloaded;
}

void engine_observe(struct engine *engine, const struct decision *decision)
{
    if (decision->trace)
        tracer_add(&engine->service->tracer, decision->trace, decision);
    if (decision->failure) {
        tally_event(&engine->tally, decision->patience->is_cancelled ? EVENT_CANCELLED
                                    : strcmp(decision->failure, NO_ROOM_TO_RECORD) == 0
                                        ? EVENT_NOT_RECORDED
                                        : EVENT_SHED);
        return;
    }
    tally_decision(&engine->tally, decision);
    activity_note(engine->feed, decision);
    for (size_t i = 0; i < decision->match_count && decision_traits(decision)->writes; i++) {
        if (decision->matches[i].sharing) {
            tally_event(&engine->tally, EVENT_OVERFLOW);
            sharers_note(&engine->service->sharers, decision, &decision->matches[i]);
        }
    }
}

void engine_observe_settlement(struct engine *engine, const struct settlement *settlement)
{
    static const enum event events[] = {
        [SETTLED_AS(SETTLED)] = EVENT_SETTLED,
        [SETTLED_AS(ALREADY_SETTLED)] = EVENT_ALREADY_SETTLED,
        [SETTLED_AS(UNKNOWN_RECEIPT)] = EVENT_UNKNOWN_RECEIPT,
    };
    if (settlement->problem || settlement->failure)
        return;
    tally_event(&engine->tally, events[settlement->reply.result]);
    const struct receipt *receipt = &settlement->known;
    if (receipt->org.size && settlement->reply.result == SETTLED_AS(SETTLED))
        activity_note_spending(
            engine->feed, &(struct spending){receipt->holder, receipt->org, settlement->wall_ms,
                                             settlement->matches, settlement->match_count});
    for (size_t i = 0; i < settlement->request->n_cost; i++)
        tally_unit(&engine->tally, settlement->policy,
                   from_wire(settlement->request->cost[i]->key));
}

const char *engine_check_access(struct engine *engine, enum access access,
                                struct credentials credentials, bool *is_only_trusted)
{
    const struct service *service = engine->service;
    const char *problem = NULL;
    bool is_trusted = access == ACCESS_TRUSTED && credentials.is_peer_trusted;
    access = access == ACCESS_TRUSTED ? ACCESS_GATEWAY : access;
    engine_lease(engine);
    bool has_token = tokens_accept(atomic_load_explicit(&service->tokens, memory_order_acquire),
                                   access, credentials.token);
    *is_only_trusted = is_trusted && !has_token;
    if (access != ACCESS_OPEN && service->requires_certificates && !credentials.has_certificate)
        problem = "this server needs a client certificate from a CA that it trusts";
    else if (!has_token && !is_trusted)
        problem = credentials.token.size ? "the token is not one that this server accepts here"
                                         : "this server needs a token";
    if (problem)
        tally_event(&engine->tally, EVENT_ACCESS_DENIED);
    /* Behind nginx, this looks as if every customer's key were bad. */
    if (problem && access == ACCESS_GATEWAY)
        log_warning("turned a gateway away: %s", problem);
    return problem;
}
