/* Replaces the policy in force, and keeps the record of how that went. One thread reloads. */
#pragma once

#include "archive/archiver.h"
#include "manage/impact.h"
#include "store/clock.h"

struct reload_status {
    uint64_t loaded_at_ms;
    uint64_t success_count;
    uint64_t failure_count;
    struct text error; /* why the file is not in force; empty if it is */
};

struct reloads {
    /* Given by the caller, who zeroes the rest. */
    const char *path;
    struct registry *registry;
    const struct clock *clock;
    struct archiver *archiver;

    pthread_mutex_t lock; /* for what follows */
    struct reload_status status;
    struct arena error_arena;
};

/* For the first policy, before other threads run: whether the stored records fit it. It logs those
 * that do not. */
bool reloads_start(struct reloads *reloads);
/* The same for the balances, once the store can be used. */
bool reloads_check_balances(struct reloads *reloads);
void reloads_free(struct reloads *reloads);

/* Takes over the policy and puts it in force, unless it does not fit the stored records. It is NULL
 * if it could not be loaded, which `report` then says. */
void reload_policy(struct reloads *reloads, struct policy *policy, struct policy_report *report);
/* Notes that a file is still being written. */
void reload_note_unfinished(struct reloads *reloads, const char *path);

/* Any thread that may wait. Adds the balances that `policy` would orphan. */
void reloads_find_balances(struct reloads *reloads, const struct policy *policy,
                           struct findings *findings);

/* Any thread. */
struct reload_status reloads_status(struct reloads *reloads, struct arena *arena);
