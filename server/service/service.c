#include "service/service.h"

#include "base/log.h"

const struct counters *service_counters(const struct service *service)
{
    return service->replica ? service->replica->fleet.cache : service->store.counters;
}

void engine_init(struct engine *engine, struct service *service)
{
    *engine = (struct engine){
        .service = service,
        .feed = activity_add_feed(service->activity),
        .decider = {.directory = &service->directory,
                    .session = {.store = &service->store},
                    .refuses_to_guess = service->refuses_to_guess},
    };
}

void engine_free(struct engine *engine)
{
    decider_free(&engine->decider);
    tally_free(&engine->tally);
}

void engine_flush(struct engine *engine)
{
    decider_flush(&engine->decider);
    activity_hand_over(engine->feed);
}

void engine_observe(struct engine *engine, const struct decision *decision)
{
    tally_decision(&engine->tally, decision);
    activity_note(engine->feed, decision);
}

const char *engine_check_access(struct engine *engine, enum access access, struct text token,
                                bool has_certificate)
{
    const struct service *service = engine->service;
    const char *problem = NULL;
    if (access != ACCESS_OPEN && service->requires_certificates && !has_certificate)
        problem = "this server needs a client certificate from a CA that it trusts";
    else if (!tokens_accept(atomic_load_explicit(&service->tokens, memory_order_acquire), access,
                            token))
        problem = token.size ? "the token is not one that this server accepts here"
                             : "this server needs a token";
    if (problem)
        tally_event(&engine->tally, EVENT_ACCESS_DENIED);
    /* Behind nginx, this looks as if every customer's key were bad. */
    if (problem && access == ACCESS_GATEWAY)
        log_warning("turned a gateway away: %s", problem);
    return problem;
}
