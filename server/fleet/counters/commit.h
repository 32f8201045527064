/* A batch's groups on their way to Valkey and back: one call of commit.lua for each lane of a
 * cluster, or one in all, and plain readings for the groups that write nothing yet. */
#pragma once

#include "fleet/counters/batch.h"

/* Set `fleet`, `client` and `id`, and zero the rest. */
struct committer {
    struct fleet *fleet;
    struct valkey *client;
    uint64_t id;
    uint64_t last_commit_id;
    /* Of the values that it lately took from memory, how many were out of date. */
    size_t believed_count;
    size_t stale_count;
};

/* The lane whose commits carry a counter. */
unsigned commit_lane(const struct committer *committer, const struct counter_key *key);

/* Replies are noted in the batch's entries and groups as they come. The lower the `ticket`, the
 * sooner its turn on a hot key. */
void commits_send(struct committer *committer, struct batch *batch, uint64_t ticket);

/* Asks after the commits whose replies were lost, where it can. Returns a bit for each lane that
 * has not answered. */
uint64_t commits_inquire(struct committer *committer, struct batch *batch);
