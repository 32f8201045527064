/* What one thread answers requests with. */
#pragma once

#include "decide/settlement.h"
#include "observe/tally.h"
#include "service/service.h"

/* A pinned snapshot, which the requests of one flush share. For its engine's thread. */
struct lease {
    struct snapshot *snapshot;
    size_t user_count;
};

struct engine {
    struct service *service;
    struct decider decider;
    struct tally tally;
    struct activity_feed *feed;
    struct lease *lease;
};

/* Adds itself to the service's. With no session, it cannot decide. */
void engine_init(struct engine *engine, struct service *service, struct store_session *session);
/* Closes its session, and so ends every call. */
void engine_close(struct engine *engine);
/* Once no other thread reads its tally. */
void engine_free(struct engine *engine);

/* Finishes every call that has been started, unless a remote store has it on an event loop. */
void engine_flush(struct engine *engine);

/* What the thread finds in the service from now on lasts until its next flush, or for as long as it
 * counts itself among the lease's users. */
struct lease *engine_lease(struct engine *engine);
void lease_release(struct lease *lease);

bool engine_is_overloaded(const struct engine *engine);
/* The same, and if so it counts these calls as refused. */
bool engine_sheds(struct engine *engine, size_t call_count);
/* Counts a finished decision. */
void engine_observe(struct engine *engine, const struct decision *decision);
void engine_observe_settlement(struct engine *engine, const struct settlement *settlement);

/* What a request has to show for itself. */
struct credentials {
    struct text token;
    bool has_certificate;
    bool is_peer_trusted;
};

/* Returns why the request may not come in, or NULL. */
const char *engine_check_access(struct engine *engine, enum access access,
                                struct credentials credentials, bool *is_only_trusted);
