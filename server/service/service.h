/* The parts of a running server that its methods work with. All threads share them; each part says
 * how it may be used, and the server's owner frees them. */
#pragma once

#include "archive/webhook.h"
#include "manage/account_store.h"
#include "observe/activity.h"
#include "observe/sharers.h"
#include "observe/tracer.h"
#include "service/reclaimer.h"
#include "service/reload.h"
#include "service/tokens.h"
#include "store/journal_writer.h"
#include "store/local.h"

struct service {
    struct directory *directory;
    struct account_store *accounts;
    struct reloads *reloads;
    struct store *store;
    struct local_store *local; /* the store itself, or where it keeps what it has to */
    struct journal_writer *journal;
    struct activity *activity;
    struct archiver archiver;
    struct webhook webhook;
    struct tracer tracer;
    struct sharers sharers;
    struct reclaimer reclaimer;
    struct replica *replica; /* for status and metrics; NULL for a single server */

    _Atomic(struct tokens *) tokens; /* lasts as the policy does */
    bool requires_certificates;
    struct address_ranges trusted_peers;

    uint64_t started_at_ms;
    atomic_bool is_stopping;
    _Atomic size_t connection_count;
    _Atomic size_t unproven_count; /* of those, the ones that have made no authorised call */
    /* Complete before the first request. */
    struct engine **engines;
    size_t engine_count;
};
