/* What the methods work with: the state that all threads share, and each thread's engine. */
#pragma once

#include "fleet/replica.h"
#include "observe/tally.h"
#include "service/tokens.h"
#include "store/journal_writer.h"

struct service {
    struct folder folder;
    struct clock clock;
    struct store store;
    struct journal_writer *journal;
    struct directory directory;
    struct registry registry;
    struct activity *activity;
    struct replica *replica; /* NULL for a single server */
    bool refuses_to_guess;
    uint64_t started_at_ms;

    /* Held to change the directory or its policy, and for what follows. Never while deciding. */
    pthread_mutex_t control;
    const char *policy_path;
    struct reload_record {
        uint64_t loaded_at_ms;
        uint64_t success_count;
        uint64_t failure_count;
        struct buffer error; /* why the file is not in force; empty if it is */
    } reloads;

    _Atomic(struct tokens *) tokens; /* lasts as the policy does */
    bool requires_certificates;
    atomic_bool is_stopping;
    _Atomic size_t connection_count;

    struct engine **engines;
    size_t engine_count;
    /* Returns once every other thread has finished the calls that it had, and so holds nothing that
     * was replaced before. */
    void (*quiesce)(struct service *service);
};

struct engine {
    struct service *service;
    struct decider decider;
    struct tally tally;
    struct activity_feed *feed;
};

/* Those that status and metrics describe. */
const struct counters *service_counters(const struct service *service);

void engine_init(struct engine *engine, struct service *service);
void engine_free(struct engine *engine);

/* Finishes every call that has been started, unless it waits for Valkey on an event loop. */
void engine_flush(struct engine *engine);
/* Counts a finished decision. */
void engine_observe(struct engine *engine, const struct decision *decision);

/* Returns why the request may not come in, or NULL. */
const char *engine_check_access(struct engine *engine, enum access access, struct text token,
                                bool has_certificate);
