/* A batch's groups on their way to Valkey and back: one call of commit.lua for each partition, and
 * plain readings for the groups that write nothing yet. */
#pragma once

#include "fleet/counters/batch.h"

struct committer {
    struct fleet *fleet;
    struct valkey *client;
    struct script script;
    uint64_t id;
    uint64_t last_commit_id;
    bool is_restoring; /* it then writes at once, and minds no beacon */
    /* Of the values that it lately took from memory, how many were out of date. */
    size_t believed_count;
    size_t stale_count;
};

struct committer committer_of(struct fleet *fleet, struct valkey *client);

/* Replies are noted in the batch's entries and groups as they come. The lower the `ticket`, the
 * sooner its turn on a hot key. */
void commits_send(struct committer *committer, struct batch *batch, uint64_t ticket);
/* Asks after the commits whose replies were lost, where it can. Returns a bit for each partition
 * that has not answered. */
uint64_t commits_inquire(struct committer *committer, struct batch *batch);
/* Whether any of them is still on a connection. */
bool commits_are_in_flight(const struct batch *batch);
